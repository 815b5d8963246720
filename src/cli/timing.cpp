#include "cli/timing.hpp"

#include <algorithm>
#include <cmath>

namespace gemmloom::cli {

Side side_of(const LaunchPlan& plan, const Fixture& fixture, void* workspace) {
  return [plan, &fixture, workspace](int set, void* stream) {
    plan.run(fixture.operands(set), stream, workspace);
  };
}

Schedule schedule_for(double multiply_adds) {
  return {.turn_ms = multiply_adds >= 0x1p31 ? 250.0 : 8.0};
}

Schedule schedule_for(const Problem& problem) {
  const std::int64_t rows = problem.m * (problem.grouping == Grouping::rows ? 1 : problem.batch);
  return schedule_for(rows > 128 ? problem.multiply_adds() : 0);
}

int sets_for(const Problem& problem, const Chip& chip) {
  return sets_for(operand_bytes(problem), chip);
}

int sets_for(double operand_bytes, const Chip& chip) {
  // Behind L2, AMD's chips have a cache of up to 256 MiB.
  const double cycle_bytes = is_amd(chip.target) ? 1e9 : 200e6;
  constexpr double most_sets = 2048;  // tiny products would need graphs of millions of nodes
  const double bytes = std::max(operand_bytes, 1.0);
  // With a single set, a kernel that evicts its large operand first could keep the small one in L2.
  const double fewest = bytes < 10 * cycle_bytes ? 2 : 1;
  return static_cast<int>(std::clamp(std::floor(cycle_bytes / bytes) + 1, fewest, most_sets));
}

Time time_of(std::vector<double> rounds) {
  std::ranges::sort(rounds);
  const std::size_t count = rounds.size();
  const double median = (rounds[count / 2] + rounds[(count - 1) / 2]) / 2;
  return {median, (rounds[count - 1 - count / 5] - rounds[count / 5]) / 2 / median};
}

}  // namespace gemmloom::cli
