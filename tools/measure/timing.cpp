#include "measure/timing.hpp"

#include <random>
#include "backend/runtime.hpp"

namespace gemmloom::tools {

Side side_of(const LaunchPlan& plan, const Fixture& fixture, void* workspace) {
  return [plan, &fixture, workspace](int set, void* stream) {
    plan.run(fixture.operands(set), stream, workspace);
  };
}

Schedule schedule_for(double multiply_adds) {
  return {.turn_ms = multiply_adds >= 0x1p31 ? 250.0 : 8.0};
}

Schedule schedule_for(const Problem& problem) {
  const int64_t rows = problem.m * (problem.grouping == Grouping::rows ? 1 : problem.batch);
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

std::vector<Time> with_reversed(std::vector<Time> times, std::span<const Time> reversed) {
  for (std::size_t i = 0; i < times.size(); ++i) {
    const Time& again = reversed[times.size() - 1 - i];
    times[i] = {(times[i].microseconds + again.microseconds) / 2,
                std::max(times[i].noise, again.noise)};
  }
  return times;
}

std::vector<std::size_t> order_of_turns(std::size_t sides, int round) {
  std::vector<std::size_t> order(sides);
  std::iota(order.begin(), order.end(), 0);
  // A turn pays for the heat of the one before, so none may always follow the same.
  if (sides > 2) std::ranges::shuffle(order, std::mt19937(round / 2));
  if (round % 2 == 1) std::ranges::reverse(order);
  return order;
}

namespace {

using Handle = Runtime::Handle;

/// Long enough that the few microseconds between two graphs do not show.
constexpr double graph_ms = 4;
constexpr double most_calls_in_graph = 2048;

/// The time that a stream takes over some work.
class Interval {
 public:
  template <class Queue>
  Interval(const Runtime& runtime, void* stream, Queue queue)
      : runtime_(&runtime), start_(runtime.make_event()), stop_(runtime.make_event()) {
    runtime.record(start_.get(), stream);
    queue();
    runtime.record(stop_.get(), stream);
  }

  /// Waits for the work. Events resolve about a microsecond.
  [[nodiscard]] double milliseconds() const {
    return std::max(runtime_->milliseconds_between(start_.get(), stop_.get()), 1e-3F);
  }

 private:
  const Runtime* runtime_;
  Handle start_, stop_;
};

Handle capture(const Runtime& runtime, const Side& side, int calls, int sets, void* stream) {
  runtime.begin_capture(stream);
  try {
    for (int call = 0; call < calls; ++call) side(call % sets, stream);
  } catch (...) {
    try {
      runtime.end_capture(stream);
    } catch (const Error&) {
      // The first failure is the cause.
    }
    throw;
  }
  return runtime.instantiate(runtime.end_capture(stream).get(), stream);
}

/// One side's turn: a graph of calls, launched often enough to last.
class Turn {
 public:
  Turn(const Runtime& runtime, const Side& side, int sets, double turn_ms, void* stream)
      : runtime_(&runtime), stream_(stream) {
    side(0, stream);  // loads code and sets up libraries, outside the capture
    const double call_ms =
        Interval(runtime, stream, [&] { side(sets - 1, stream); }).milliseconds();
    const double wanted = std::min(std::min(turn_ms, graph_ms) / call_ms, most_calls_in_graph);
    calls_ = static_cast<int>(std::ceil(wanted / sets)) * sets;
    graph_ = capture(runtime, side, calls_, sets, stream);
    launches_ = std::max(1, static_cast<int>(std::lround(turn_ms / take().milliseconds())));
  }

  [[nodiscard]] Interval take() const {
    return {*runtime_, stream_, [&] {
              for (int i = 0; i < launches_; ++i) runtime_->launch_graph(graph_.get(), stream_);
            }};
  }

  [[nodiscard]] double calls() const { return static_cast<double>(calls_) * launches_; }

 private:
  const Runtime* runtime_;
  void* stream_;
  Handle graph_;
  int calls_ = 0;
  int launches_ = 1;
};

}  // namespace

std::vector<Time> time_sides(const Fixture& fixture, std::span<const Side> sides,
                             const Schedule& schedule) {
  if (fixture.device().emulated()) fail("the emulator has no speed to measure");
  fixture.device().synchronize();
  const Runtime& runtime = runtime_of(fixture.device().chip());
  const Handle stream = runtime.make_stream();
  std::vector<Turn> turns;
  for (const Side& side : sides) {
    turns.emplace_back(runtime, side, fixture.sets(), schedule.turn_ms, stream.get());
  }

  // Everything is queued before any time is read, so the GPU never idles between turns.
  if (schedule.lead_in && !turns.empty()) static_cast<void>(turns.back().take());
  std::vector<std::vector<Interval>> intervals(sides.size());
  for (int round = 0; round < schedule.rounds; ++round) {
    for (const std::size_t side : order_of_turns(sides.size(), round))
      intervals[side].push_back(turns[side].take());
  }

  std::vector<Time> times;
  for (std::size_t side = 0; side < sides.size(); ++side) {
    std::vector<double> microseconds;
    for (const Interval& interval : intervals[side]) {
      microseconds.push_back(1e3 * interval.milliseconds() / turns[side].calls());
    }
    times.push_back(time_of(microseconds));
  }
  return times;
}

}  // namespace gemmloom::tools
