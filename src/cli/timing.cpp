#include "cli/timing.hpp"

#include <algorithm>
#include <cmath>

namespace gemmloom::cli {

Side side_of(const LaunchPlan& plan, const Fixture& fixture, void* workspace) {
  return [plan, &fixture, workspace](int set, void* stream) {
    plan.run(fixture.operands(set), stream, workspace);
  };
}

Schedule schedule_for(const Problem& problem) {
  const bool power_bound = problem.m * problem.batch > 128 && multiply_adds(problem) >= 0x1p31;
  return {.turn_ms = power_bound ? 250.0 : 8.0};
}

int sets_for(const Problem& problem) {
  constexpr double cycle_bytes = 200e6;
  constexpr double most_sets = 2048;  // tiny products would need graphs of millions of nodes
  const double bytes = std::max(operand_bytes(problem), 1.0);
  return static_cast<int>(std::min(std::floor(cycle_bytes / bytes) + 1, most_sets));
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace gemmloom::cli
