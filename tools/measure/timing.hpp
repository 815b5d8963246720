// Times several ways to compute one product against each other, on a GPU.
#pragma once

#include "plan/launch_plan.hpp"
#include "workload/fixture.hpp"

namespace gemmloom::tools {

/// Queues one call on operand set `set`. It must work while `stream` is being captured.
using Side = std::function<void(int set, void* stream)>;

/// `fixture` and `workspace` must outlive the side. Sides that are timed together never overlap,
/// so they may share a workspace.
Side side_of(const LaunchPlan& plan, const Fixture& fixture, void* workspace);

struct Schedule {
  double turn_ms = 8;
  int rounds = 4;
  /// Whether an untimed turn comes first, to settle the power controller.
  bool lead_in = true;
};

/// Long turns for work that runs into the power cap, and short ones otherwise.
Schedule schedule_for(double multiply_adds);
/// The same, but a product of few rows waits for memory, however large it is.
Schedule schedule_for(const Problem& problem);

/// How many operand sets it takes to keep every call's operands out of the chip's caches.
int sets_for(double operand_bytes, const Chip& chip);
int sets_for(const Problem& problem, const Chip& chip);

struct Time {
  /// The mean of the middle half of the rounds.
  double microseconds = 0;
  /// Half their range, as a share of that. A fifth of the rounds at each end are left out.
  double noise = 0;
};
/// `rounds` must not be empty.
Time time_of(std::vector<double> rounds);

/// Joins two timings of the same sides, the second in the opposite order: their mean time, and
/// their greater noise.
std::vector<Time> with_reversed(std::vector<Time> times, std::span<const Time> reversed);

/// Each odd round reverses the one before, which cancels a steady drift.
std::vector<std::size_t> order_of_turns(std::size_t sides, int round);

/// Each side's time for one call. A turn visits every set at least once, however short `turn_ms`
/// is.
///
/// To get ready: make a Fixture with `sets_for` sets, `verify` or `prepare` it, and `replicate`.
std::vector<Time> time_sides(const Fixture& fixture, std::span<const Side> sides,
                             const Schedule& schedule);

}  // namespace gemmloom::tools
