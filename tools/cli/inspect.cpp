// gemmloom inspect: what the GPU's compiler makes of a kernel, for one tree or two.
#include <chrono>
#include <nlohmann/json.hpp>

#include "check/amd/audit.hpp"
#include "cli/command.hpp"
#include "jit/headers.hpp"
#include "select/selector.hpp"

namespace gemmloom::tools {
namespace {

/// The size that `run` takes on a GPU, whether or not there is one here.
constexpr int64_t gpu_extent = 4096;
constexpr int64_t max_runs = 100;

struct Subject {
  KernelSource source;
  Binary binary;
  double compile_ms = 0;
};

struct Inspection {
  /// All numbers, so that any two can be subtracted.
  Json figures;
  std::optional<std::string> assembly;
  /// None if the code cannot be read.
  std::optional<std::vector<check::amd::Audit::Finding>> findings;
};

/// The trees take turns, after one untimed compile each that also warms up the compiler.
void compile_all(std::vector<Subject>& subjects, const Chip& chip, int64_t runs) {
  for (Subject& subject : subjects) {
    subject.binary = jit::compile_for_gpu(subject.source, chip, jit::Caching::bypass);
  }
  for (int64_t run = 0; run < runs; ++run) {
    for (Subject& subject : subjects) {
      const auto start = std::chrono::steady_clock::now();
      jit::compile_for_gpu(subject.source, chip, jit::Caching::bypass);
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      subject.compile_ms += time.count() / static_cast<double>(runs);
    }
  }
}

/// A whole number, or else one with two decimals.
Json figure_of(double value) {
  return value == std::round(value) ? Json(std::lround(value))
                                    : Json(std::round(value * 100) / 100);
}

Inspection inspect_nvidia(const Subject& subject) {
  const check::PtxasReport report = check::read_ptxas_report(subject.binary.log);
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
  const std::optional<std::string> sass = check::disassemble(subject.binary);
  if (!sass) return {figures};
  for (const auto& [kind, count] : check::count_hot_loop(*sass)) {
    figures[fmt::format("loop_{}", kind)] = count;
  }
  std::vector<check::amd::Audit::Finding> findings;
  for (const std::string& write : check::writes_to_running_wgmma(*sass))
    findings.push_back({"running_wgmma", write});
  return {figures, sass, findings};
}

Inspection inspect_amd(const Subject& subject, const check::Subject& emulated) {
  const check::amd::CodeObject object = check::amd::open_code_object(subject.binary);
  const check::amd::Audit audit = check::amd::audit(object, check::amd::expected_of(emulated));
  const detail::Footprint footprint = jit::footprint_of(subject.binary);
  Json figures{
      {"threads", footprint.threads},
      {"vgprs", object.resources.vgprs},
      {"agprs", object.resources.agprs},
      {"sgprs", object.resources.sgprs},
      {"spilled_vgprs", object.resources.spilled_vgprs},
      {"spilled_sgprs", object.resources.spilled_sgprs},
      {"scratch_bytes", object.resources.scratch_bytes},
      {"shared_bytes", footprint.shared_bytes},
      {"code_bytes", jit::symbol_bytes(subject.binary.image, subject.source.name).size()},
      {"compile_ms", std::lround(subject.compile_ms)},
      {"copies_in_flight", audit.copies_in_flight},
      {"loop_k_tiles", audit.loop_k_tiles},
  };
  for (const auto& [kind, count] : audit.loop) figures[fmt::format("loop_{}", kind)] = count;
  for (const auto& [kind, count] : audit.loop) {
    figures[fmt::format("k_tile_{}", kind)] =
        figure_of(static_cast<double>(count) / audit.loop_k_tiles);
  }
  return {figures, object.listing, audit.findings};
}

Json change_between(const Json& before, const Json& after) {
  Json change;
  for (const auto& figure : before.items()) {
    change[figure.key()] =
        figure_of(after[figure.key()].get<double>() - figure.value().get<double>());
  }
  return change;
}

std::string describe_change(double before, double change) {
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
    const double value = figure.value();
    fmt::print("{:<26}{:>10}", key, value);
    if (paired) {
      fmt::print("{:>10}  {}", report["after"][key].get<double>(),
                 describe_change(value, report["change"][key]));
    }
    fmt::print("\n");
  }
}

void print_findings(const Json& findings) {
  fmt::print("\n{}", findings.empty() ? "The audit has no findings.\n" : "");
  for (const Json& finding : findings) {
    fmt::print("{}: {}\n", finding["rule"].get<std::string>(),
               finding["message"].get<std::string>());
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
    if (runs_ < 1 || runs_ > max_runs) fail("--runs must be from 1 to {}, not {}", max_runs, runs_);
    const Chip& chip = shared.device().chip();
    const Workload workload = shared.workload(gpu_extent);
    const Problem& problem = workload.problem;
    const Config config = choose_config(problem, chip, shared.request(), workload.limits);
    const bool paired = !against_.empty();
    std::vector<Subject> subjects;
    if (paired) {
      const KernelTree before{.kernel_dir = against_};
      at_place("--against-kernel-dir", [&] { jit::headers_of(before); });
      subjects.push_back({gemm_source(config.spec, before, problem)});
    }
    subjects.push_back({gemm_source(config.spec, shared.tree(), problem)});
    compile_all(subjects, chip, runs_);

    const auto inspect = [&](const Subject& subject) {
      return is_amd(chip.target)
                 ? inspect_amd(subject, {chip, problem, config, subject.source.tree})
                 : inspect_nvidia(subject);
    };
    const auto [figures, assembly, findings] = inspect(subjects.back());
    if (!assembly) {
      fmt::print(stderr,
                 "gemmloom: no machine code or loop counts: nvdisasm, from the CUDA toolkit, is "
                 "not on PATH\n");
    }
    Json report{{"kernel", subjects.back().source.name},
                {"chip", chip.name},
                {"config", to_string(config)}};
    if (paired) report["before"] = inspect(subjects.front()).figures;
    report[paired ? "after" : "figures"] = figures;
    if (paired) report["change"] = change_between(report["before"], report["after"]);
    if (findings) {
      report["findings"] = Json::array();
      for (const auto& [rule, message] : *findings) {
        report["findings"].push_back({{"rule", rule}, {"message", message}});
      }
    }

    const bool lists_code = assembly_ && assembly;
    if (shared.json) {
      if (lists_code) report["asm"] = *assembly;
      print_json(report);
    } else {
      if (lists_code) fmt::print("{}\n", *assembly);
      print_table(report);
      if (findings) print_findings(report["findings"]);
    }
    return findings && !findings->empty() ? Exit::finding : Exit::good;
  }

 private:
  bool assembly_ = false;
  std::string against_;
  int64_t runs_ = 3;
};

}  // namespace

std::unique_ptr<Command> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace gemmloom::tools
