// gemmloom run: one product, verified, and on a GPU timed beside the vendor's library.
#include <nlohmann/json.hpp>

#include "cli/command.hpp"
#include "measure/blas.hpp"
#include "verify/operation.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

void print_speed(const Outcome& outcome, double work, std::string_view remark = {}) {
  if (outcome.microseconds) {
    fmt::print("{:<10}{:.2f} us, {:.4g} TFLOPS{}\n", outcome.contender.label, *outcome.microseconds,
               tflops(work, *outcome.microseconds), remark);
  } else if (!trouble_in(outcome).empty()) {
    fmt::print("{:<10}not timed: {}\n", outcome.contender.label, trouble_in(outcome));
  }
}

void print_result(const Result& result, const Device& device, const std::string& no_gpu) {
  const Problem& problem = result.row.workload.problem;
  const Operation* operation = result.row.operation.get();
  const Outcome& ours = result.outcomes.front();
  fmt::print("{:<10}{}\n", operation != nullptr ? "operation" : "product", result.row.summary());
  fmt::print("device    {}{}\n", device.name(),
             device.emulated() ? " (emulated, so there is no speed to report)" : "");
  if (!no_gpu.empty()) fmt::print("no GPU    {}\n", no_gpu);
  if (ours.config) fmt::print("config    {}\n", to_string(*ours.config));
  fmt::print("workspace {} bytes\n", ours.workspace_bytes);
  if (ours.wrong()) return fmt::print("WRONG     {}\n", trouble_in(ours));
  if (ours.verdict) {
    const bool rounds = rounds_in_epilogue(problem, Pass::exact) || has_smooth_activation(problem);
    fmt::print("verified  {}relative error {:.2e} on random data\n",
               operation != nullptr && !operation->exact_on_integers ? ""
               : rounds                                              ? "on small integers; "
                        : "exactly on small integers; ",
               ours.verdict->relative_error);
    if (ours.verdict->sample > 0) {
      fmt::print("          on a sample of {} of the {} results\n", ours.verdict->sample,
                 problem.m * problem.n * problem.batch);
    }
    if (!problem.expression.empty()) {
      fmt::print("          the expression was evaluated by gemmloom, on the reference's sums\n");
    }
  } else {
    fmt::print("not verified, as asked\n");
  }
  if (device.emulated()) return;

  const double work = result.row.multiply_adds();
  const Outcome& blas = result.outcomes.back();
  const std::optional<double> ratio = speedup(ours, blas);
  const char* type = blas.in_bf16 ? " in bf16" : "";
  print_speed(
      ours, work,
      ratio ? fmt::format(", {:.3f}x {}{}", *ratio, blas_for(device.chip()).name, type) : "");
  print_speed(blas, work, type);
}

class Run final : public Command {
 public:
  std::vector<Flag> flags() override { return method_.after({}); }

  Exit run(const SharedFlags& shared) override {
    Device& device = shared.device();
    const SheetRow row = row_of(shared);
    const Method method = method_.method(shared);
    std::vector<Contender> contenders = {{.label = "gemmloom",
                                          .request = shared.request(),
                                          .limits = row.workload.limits,
                                          .tree = shared.tree()}};
    if (!device.emulated()) {
      contenders.push_back({.label = blas_for(device.chip()).label, .blas_choices = 1});
    }

    const Contest contest(device, row, contenders, shared.emulator_limit);
    Contest::compile({&contest, 1});
    const Result result{row, contest.hold(method)};
    if (shared.json) {
      print_json(records_of({result}, device).front());
    } else {
      print_result(result, device, shared.why_no_gpu());
    }
    return result.outcomes.front().wrong() ? Exit::finding : Exit::good;
  }

 private:
  MethodFlags method_;
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<Run>(); }

}  // namespace gemmloom::tools
