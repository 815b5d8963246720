// gemmloom inspect: what the GPU's compiler makes of a kernel, for one tree or two.
#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "check/sass.hpp"
#include "cli/command.hpp"
#include "cli/text.hpp"
#include "jit/elf.hpp"
#include "jit/headers.hpp"
#include "jit/ptxas_report.hpp"
#include "plan/launch_plan.hpp"
#include "select/selector.hpp"

namespace gemmloom::cli {
namespace {

/// The size that `run` takes on a GPU, whether or not there is one here.
constexpr std::int64_t gpu_extent = 4096;
constexpr std::int64_t max_runs = 100;

struct Subject {
  KernelSource source;
  Binary binary;
  std::optional<std::string> sass;
  double compile_ms = 0;
};

/// The trees take turns, after one untimed compile each that also warms up the compiler.
void compile_all(std::vector<Subject>& subjects, const Chip& chip, std::int64_t runs) {
  for (Subject& subject : subjects) {
    subject.binary = jit::compile_for_gpu(subject.source, chip, jit::Caching::bypass);
    subject.sass = check::disassemble(subject.binary);
  }
  for (std::int64_t run = 0; run < runs; ++run) {
    for (Subject& subject : subjects) {
      const auto start = std::chrono::steady_clock::now();
      jit::compile_for_gpu(subject.source, chip, jit::Caching::bypass);
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      subject.compile_ms += time.count() / static_cast<double>(runs);
    }
  }
}

/// All whole numbers, so that any two can be subtracted.
Json figures_of(const Subject& subject) {
  const jit::PtxasReport report = jit::read_ptxas_report(subject.binary.log);
  const detail::Footprint footprint = jit::footprint_of(subject.binary);
  Json figures{
      {"threads", footprint.threads},
      {"registers", report.registers},
      {"spill_bytes", report.spill_bytes},
      {"stack_bytes", report.stack_bytes},
      {"shared_bytes", footprint.shared_bytes},
      {"code_bytes", jit::symbol_bytes(subject.binary.image, subject.source.name).size()},
      {"serialized_wgmma", report.serialized_wgmma ? 1 : 0},
      {"ignored_setmaxnreg", report.ignored_setmaxnreg ? 1 : 0},
      {"compile_ms", std::lround(subject.compile_ms)},
  };
  if (subject.sass) {
    for (const auto& [kind, count] : check::count_hot_loop(*subject.sass)) {
      figures[fmt::format("loop_{}", kind)] = count;
    }
  }
  return figures;
}

Json change_between(const Json& before, const Json& after) {
  Json change;
  for (const auto& figure : before.items()) {
    change[figure.key()] = after[figure.key()].get<int>() - figure.value().get<int>();
  }
  return change;
}

std::string describe_change(int before, int change) {
  if (change == 0) return "0";
  if (before == 0) return fmt::format("{:+}", change);
  return fmt::format("{:+} ({:+.1f}%)", change, 100.0 * change / before);
}

void print_table(const Json& report) {
  for (const char* key : {"kernel", "chip", "config"}) {
    fmt::print("{:<8}{}\n", key, report[key].get<std::string>());
  }
  const bool paired = report.contains("before");
  fmt::print("\n");
  if (paired) fmt::print("{:<26}{:>10}{:>10}  change\n", "", "before", "after");
  for (const auto& figure : report[paired ? "before" : "figures"].items()) {
    const std::string& key = figure.key();
    const int value = figure.value();
    fmt::print("{:<26}{:>10}", key, value);
    if (paired) {
      fmt::print("{:>10}  {}", report["after"][key].get<int>(),
                 describe_change(value, report["change"][key]));
    }
    fmt::print("\n");
  }
}

class Inspect final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {
        {"--asm", "Print the machine code too", &assembly_},
        {"--against-kernel-dir",
         "Compare with the kernel from this copy of include/gemmloom/kernel", &against_},
        {"--runs", "How many compiles to take the mean time of (3)", &runs_},
    };
  }

  Exit run(const SharedFlags& shared) override {
    if (runs_ < 1 || runs_ > max_runs) {
      throw Error(fmt::format("--runs must be from 1 to {}, not {}", max_runs, runs_));
    }
    const Chip& chip = shared.device().chip();
    const Config config =
        choose_config(shared.workload(gpu_extent).problem, chip, shared.request());
    const bool paired = !against_.empty();
    std::vector<Subject> subjects;
    if (paired) {
      const KernelTree before{.kernel_dir = against_};
      at_place("--against-kernel-dir", [&] { jit::headers_of(before); });
      subjects.push_back({gemm_source(config.spec, before)});
    }
    subjects.push_back({gemm_source(config.spec, shared.tree())});
    compile_all(subjects, chip, runs_);

    const Subject& subject = subjects.back();
    if (!subject.sass) {
      fmt::print(stderr,
                 "gemmloom: no machine code or loop counts: nvdisasm, from the CUDA toolkit, is "
                 "not on PATH\n");
    }
    Json report{
        {"kernel", subject.source.name}, {"chip", chip.name}, {"config", to_string(config)}};
    if (paired) report["before"] = figures_of(subjects.front());
    report[paired ? "after" : "figures"] = figures_of(subject);
    if (paired) report["change"] = change_between(report["before"], report["after"]);

    const bool lists_code = assembly_ && subject.sass;
    if (shared.json) {
      if (lists_code) report["asm"] = *subject.sass;
      print_json(report);
    } else {
      if (lists_code) fmt::print("{}\n", *subject.sass);
      print_table(report);
    }
    return Exit::good;
  }

 private:
  bool assembly_ = false;
  std::string against_;
  std::int64_t runs_ = 3;
};

}  // namespace

std::unique_ptr<Command> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace gemmloom::cli
