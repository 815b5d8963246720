// gemmloom precompile: puts every kernel that a sheet's products need in the disk cache.
#include <chrono>

#include "cli/command.hpp"
#include "operations/precompile.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "verify/operation.hpp"

namespace gemmloom::tools {
namespace {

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
    Fields defaults = shared.fields;
    std::optional<Heights> wider;
    if (defaults.contains("m")) wider = parse_heights(defaults.at("m"), "-m");
    const auto given_m = defaults.extract("m");
    SheetText sheet = split_sheet(read_file(sheet_, max_sheet_bytes), sheet_, defaults);
    note_what_is_ignored({{}, sheet.ignored_columns, sheet.skipped_rows});
    const Chip& chip = shared.device().chip();
    const std::string target = (shared.emulate ? "the emulator of " : "") + chip.name;
    const auto progress = [&](const std::string& line) {
      if (!quiet_) fmt::print(stderr, "{}\n", line);
    };

    progress(fmt::format("choosing kernels for {} rows on {}", sheet.rows.size(), target));
    Precompiler kernels(chip, shared.emulate, shared.tree());
    for (Cells& cells : sheet.rows) {
      const std::string request = shared.for_row(cells.fields).request();
      SheetRow row{cells};
      at_place(row.place, [&] {
        if (is_only_compiled(row.fields) || !row.read_operation()) return;
        kernels.add(rehearse(*row.operation, chip, request, row.workload.limits));
      });
      if (given_m && !is_only_compiled(row.fields)) cells.fields.emplace("m", given_m.mapped());
      if (!row.operation) kernels.add(cells, request, wider);
    }
    const std::size_t compiled = dry_run_ ? 0 : kernels.compile(progress);

    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (shared.json) {
      print_json({{"chip", chip.name},
                  {"emulated", shared.emulate},
                  {"products", kernels.products()},
                  {"kernels", kernels.kernels()},
                  {"compiled", compiled},
                  {"seconds", time.count()}});
    } else {
      fmt::print("{} products need {} kernels on {}; compiled {} in {:.1f} s{}\n",
                 kernels.products(), kernels.kernels(), target, compiled, time.count(),
                 dry_run_ || compiled == kernels.kernels() ? "" : ", and the cache had the rest");
    }
    return Exit::good;
  }

 private:
  std::string sheet_;
  bool dry_run_ = false;
  bool quiet_ = false;
};

}  // namespace

std::unique_ptr<Command> make_precompile() { return std::make_unique<Precompile>(); }

}  // namespace gemmloom::tools
