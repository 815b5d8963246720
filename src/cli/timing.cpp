#include "cli/timing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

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
  // A GPU's clock moves in steps, and a median would jump with it.
  const auto outer = (std::ssize(rounds) + 1) / 4;
  const double mean = std::reduce(rounds.begin() + outer, rounds.end() - outer) /
                      static_cast<double>(std::ssize(rounds) - 2 * outer);
  return {mean, (rounds[count - 1 - count / 5] - rounds[count / 5]) / 2 / mean};
}

std::vector<std::size_t> order_of_turns(std::size_t sides, int round) {
  std::vector<std::size_t> order(sides);
  std::iota(order.begin(), order.end(), 0);
  // A turn pays for the heat of the one before, so none may always follow the same.
  if (sides > 2) std::ranges::shuffle(order, std::mt19937(round / 2));
  if (round % 2 == 1) std::ranges::reverse(order);
  return order;
}

}  // namespace gemmloom::cli
