// gemmloom run: one product, verified, and on a GPU timed beside cuBLAS.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/method_flags.hpp"
#include "cli/results.hpp"

namespace gemmloom::cli {
namespace {

void print_speed(const Outcome& outcome, const Problem& problem, std::string_view remark = {}) {
  if (outcome.microseconds) {
    fmt::print("{:<10}{:.2f} us, {:.4g} TFLOPS{}\n", outcome.contender.label, *outcome.microseconds,
               tflops(problem, *outcome.microseconds), remark);
  } else if (!trouble_in(outcome).empty()) {
    fmt::print("{:<10}not timed: {}\n", outcome.contender.label, trouble_in(outcome));
  }
}

void print_result(const Result& result, const Device& device) {
  const Problem& problem = result.row.workload.problem;
  const Outcome& ours = result.outcomes.front();
  fmt::print("product   {}\n", summary_of(problem));
  fmt::print("device    {}{}\n", device.name(),
             device.emulated() ? " (emulated, so there is no speed to report)" : "");
  if (ours.config) fmt::print("config    {}\n", to_string(*ours.config));
  fmt::print("workspace {} bytes\n", ours.workspace_bytes);
  if (ours.wrong()) return fmt::print("WRONG     {}\n", trouble_in(ours));
  if (ours.verdict) {
    fmt::print("verified  exactly on small integers; relative error {:.2e} on random data\n",
               ours.verdict->relative_error);
  } else {
    fmt::print("not verified, as asked\n");
  }
  if (device.emulated()) return;

  const Outcome& cublas = result.outcomes.back();
  const std::optional<double> ratio = speedup(ours, cublas);
  print_speed(ours, problem, ratio ? fmt::format(", {:.3f}x cuBLAS", *ratio) : "");
  print_speed(cublas, problem);
}

class Run final : public Command {
 public:
  std::vector<Flag> flags() override { return method_.flags(); }

  Exit run(const SharedFlags& shared) override {
    Device& device = shared.device();
    const SheetRow row{.fields = shared.fields,
                       .workload = shared.workload(default_extent(device))};
    const Method method = method_.method(device);
    std::vector<Contender> contenders = {
        {.label = "gemmloom", .request = shared.request(), .tree = shared.tree()}};
    if (!device.emulated()) contenders.push_back({.label = "cublas", .cublas_choices = 1});

    const Contest contest(device, row.workload, contenders, shared.emulator_limit);
    Contest::compile({&contest, 1});
    const Result result{row, contest.hold(method)};
    if (shared.json) {
      print_json(records_of({result}, device).front());
    } else {
      print_result(result, device);
    }
    return result.outcomes.front().wrong() ? Exit::finding : Exit::good;
  }

 private:
  MethodFlags method_;
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<Run>(); }

}  // namespace gemmloom::cli
