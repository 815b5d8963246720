// gemmloom precompile: puts every kernel that a sheet's products need in the disk cache.
#include <fmt/core.h>

#include <chrono>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "backend/probe.hpp"
#include "cli/command.hpp"
#include "jit/compile.hpp"
#include "plan/launch_plan.hpp"
#include "select/selector.hpp"
#include "verify/operation.hpp"
#include "verify/sheet.hpp"
#include "workload/heights.hpp"
#include "workload/text.hpp"

namespace gemmloom::tools {
namespace {

/// One product at several M.
struct Family {
  std::string place;
  Fields fields;
  std::string request;
  Heights heights;
};

/// Each row at its own M, and at those of the flag -m. Rows that come to the same count once.
std::vector<Family> families_of(const Sheet& sheet, const SharedFlags& shared) {
  std::vector<Family> families;
  std::set<std::tuple<Problem, Limits, std::string, Heights>> seen;
  for (const SheetRow& row : sheet.rows) {
    if (row.operation) continue;
    const std::string request = shared.for_row(row.fields).request();
    const auto add = [&](const Fields& fields, Heights heights) {
      const Workload tallest = workload_at(fields, heights.last);
      if (seen.emplace(tallest.problem, tallest.limits, request, heights).second) {
        families.push_back({row.place, fields, request, heights});
      }
    };
    at_place(row.place, [&] {
      const Heights own = parse_heights(row.fields.at("m"), "m");
      add(row.fields, own);
      const auto flag = shared.fields.find("m");
      if (flag == shared.fields.end()) return;
      const Heights wider = parse_heights(flag->second, "-m");
      if (wider != own) add(for_any_height(row.fields, row.workload.problem, wider.last), wider);
    });
  }
  return families;
}

class Precompile final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"sheet",
             "A CSV file with a product in each row. m may be a range such as 1..4096, and -m adds "
             "its values to every row",
             &sheet_},
            {"--dry-run", "Count the kernels, and compile none", &dry_run_},
            {"-q,--quiet", "Print no progress", &quiet_}};
  }

  Exit run(const SharedFlags& shared) override {
    const auto start = std::chrono::steady_clock::now();
    if (shared.fields.contains("m")) parse_heights(shared.fields.at("m"), "-m");
    const Sheet sheet = read_sheet(sheet_, shared.fields, Ranges::allowed);
    note_what_is_ignored(sheet);
    const std::vector<Family> families = families_of(sheet, shared);
    const Chip& chip = shared.device().chip();
    const std::string target = (shared.emulate ? "the emulator of " : "") + chip.name;

    for (const Family& family : families) {
      products_ += family.heights.last - family.heights.first + 1;
    }
    for (const SheetRow& row : sheet.rows) products_ += row.operation ? 1 : 0;
    progress(fmt::format("choosing kernels for {} products on {}", products_, target));
    if (!shared.emulate && chip.compute_capability >= 90) add(occupancy_probe(chip));
    const KernelTree tree = shared.tree();
    for (const Family& family : families) choose(family, chip, tree);
    for (const SheetRow& row : sheet.rows) {
      if (row.operation) choose(row, shared.for_row(row.fields).request(), chip);
    }
    if (!dry_run_) compile(chip, shared.emulate);

    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (shared.json) {
      print_json({{"chip", chip.name},
                  {"emulated", shared.emulate},
                  {"products", products_},
                  {"kernels", kernels_.size()},
                  {"compiled", compiled_},
                  {"seconds", time.count()}});
    } else {
      fmt::print("{} products need {} kernels on {}; compiled {} in {:.1f} s{}\n", products_,
                 kernels_.size(), target, compiled_, time.count(),
                 dry_run_ || compiled_ == kernels_.size() ? "" : ", and the cache had the rest");
    }
    return Exit::good;
  }

 private:
  void progress(const std::string& line) const {
    if (!quiet_) fmt::print(stderr, "{}\n", line);
  }

  void add(KernelSource source) {
    const std::lock_guard lock(mutex_);
    if (texts_.insert(source.text).second) kernels_.push_back(std::move(source));
  }

  void choose(const Family& family, const Chip& chip, const KernelTree& tree) {
    jit::parallel_for(family.heights.last - family.heights.first + 1, [&](std::size_t i) {
      const std::int64_t m = family.heights.first + static_cast<std::int64_t>(i);
      at_place(fmt::format("{}, at m={}", family.place, m), [&] {
        const Workload workload = workload_at(family.fields, m);
        const Config config =
            choose_config(workload.problem, chip, family.request, workload.limits);
        for (KernelSource& source : plan_sources(workload.problem, chip, config, tree)) {
          add(std::move(source));
        }
      });
    });
  }

  void choose(const SheetRow& row, const std::string& request, const Chip& chip) {
    at_place(row.place, [&] {
      for (const KernelSource& source :
           rehearse(*row.operation, chip, request, row.workload.limits).sources)
        add(source);
    });
  }

  void compile(const Chip& chip, bool emulate) {
    std::size_t done = 0;
    jit::parallel_for(kernels_.size(), [&](std::size_t i) {
      const KernelSource& source = kernels_[i];
      const Binary binary = emulate ? jit::compile_for_emulator(source, jit::Caching::require)
                                    : jit::compile_for_gpu(source, chip, jit::Caching::require);
      const std::lock_guard lock(mutex_);
      if (!binary.from_cache) ++compiled_;
      progress(fmt::format("[{}/{}] {} {}", ++done, kernels_.size(),
                           binary.from_cache ? "found" : "compiled", source.name));
    });
  }

  std::string sheet_;
  bool dry_run_ = false;
  bool quiet_ = false;

  std::int64_t products_ = 0;
  std::mutex mutex_;  // guards what follows
  std::set<std::string> texts_;
  std::vector<KernelSource> kernels_;
  std::size_t compiled_ = 0;
};

}  // namespace

std::unique_ptr<Command> make_precompile() { return std::make_unique<Precompile>(); }

}  // namespace gemmloom::tools
