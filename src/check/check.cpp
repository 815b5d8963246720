#include "check/check.hpp"

#include <utility>

#include "backend/emulator/device.hpp"
#include "plan/launch_plan.hpp"

namespace gemmloom::check {
namespace {

/// Far more than any kernel spends on one K tile, or on all the rest.
constexpr std::uint64_t operations_per_k_tile = 1 << 19;
constexpr std::uint64_t other_operations = 1 << 22;

class Sweep {
 public:
  Sweep(const Subject& subject, std::span<const Statement> removed, bool first_only)
      : findings(first_only), subject_(subject), removed_(removed) {}

  /// False if a fault stopped the kernel.
  bool run(int k_tiles) {
    try {
      for (const Trial& trial : trials_of(subject_.problem, subject_.config, k_tiles)) run(trial);
    } catch (const emulator::Fault& fault) {
      findings.add(fault.finding());
      return false;
    }
    return true;
  }

  Findings findings;
  Tally tally;
  std::int64_t total_k_tiles = 0;

 private:
  void run(const Trial& trial) {
    const auto checker = make_checker(findings, tally);
    const auto device = emulator::make_device(
        subject_.chip,
        {.observer = checker.get(),
         .removed = {removed_.begin(), removed_.end()},
         .arithmetic = false,
         .most_operations = other_operations + operations_per_k_tile * trial.total_k_tiles});
    const LaunchPlan plan(*device, trial.problem, trial.config, subject_.tree);

    std::vector<Memory> owned;
    const auto zeros = [&](std::int64_t bytes) {
      owned.push_back(device->allocate(bytes));
      device->fill(owned.back().get(), 0, bytes);
      return owned.back().get();
    };
    const Spans spans = spans_of(trial.problem);
    const double beta = trial.problem.reads_c ? 1 : 0;
    const Operands operands{
        zeros(spans.a), zeros(spans.b), zeros(spans.c), zeros(spans.d), 1, beta};
    device->with_workspace(plan.workspace_bytes(), nullptr,
                           [&](void* workspace) { plan.run(operands, nullptr, workspace); });
    total_k_tiles += trial.total_k_tiles;
  }

  const Subject& subject_;
  std::span<const Statement> removed_;
};

}  // namespace

Report check(const Subject& subject) {
  // What a round of trials has that the one two before it lacks is steady state alone.
  struct Round {
    Tally tally;
    std::int64_t k_tiles;
  };
  std::vector<Round> rounds;
  Report report;
  Sweep sweep(subject, {}, false);
  bool going = true;
  for (int k_tiles = 0; going && k_tiles <= most_k_tiles(subject.config.spec); ++k_tiles) {
    going = sweep.run(k_tiles);
    for (const Finding& found : std::span(sweep.findings.all()).subspan(report.findings.size())) {
      report.findings.push_back({found, k_tiles});
    }
    for (const auto& [statement, count] : sweep.tally) report.syncs[statement] = 0;
    rounds.push_back({std::exchange(sweep.tally, {}), std::exchange(sweep.total_k_tiles, 0)});
  }
  if (!going) return report;

  Round& last = rounds.back();
  Round& earlier = rounds.at(rounds.size() - 3);
  for (auto& [statement, rate] : report.syncs) {
    rate = static_cast<double>(last.tally[statement] - earlier.tally[statement]) /
           static_cast<double>(last.k_tiles - earlier.k_tiles);
  }
  return report;
}

bool is_clean_without(const Subject& subject, std::span<const Statement> removed) {
  Sweep sweep(subject, removed, true);
  for (int k_tiles = 0; k_tiles <= most_k_tiles(subject.config.spec); ++k_tiles) {
    if (!sweep.run(k_tiles)) return false;
  }
  return true;
}

}  // namespace gemmloom::check
