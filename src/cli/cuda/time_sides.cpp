#include <algorithm>
#include <cmath>
#include <memory>
#include <type_traits>

#include "backend/cuda/driver.hpp"
#include "cli/timing.hpp"

namespace gemmloom::cli {
namespace {

template <class Handle>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// Long enough that the few microseconds between two graphs do not show.
constexpr double graph_ms = 4;
constexpr double most_calls_in_graph = 2048;

Owner<CUstream> make_stream() {
  CUstream stream = nullptr;
  GEMMLOOM_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return {stream, GEMMLOOM_DRIVER(cuStreamDestroy)};
}

/// The time that a stream takes over some work.
class Interval {
 public:
  template <class Queue>
  Interval(CUstream stream, Queue queue) {
    GEMMLOOM_CU(cuEventRecord, start_.get(), stream);
    queue();
    GEMMLOOM_CU(cuEventRecord, stop_.get(), stream);
  }

  /// Waits for the work.
  [[nodiscard]] double milliseconds() const {
    float elapsed = 0;
    GEMMLOOM_CU(cuEventSynchronize, stop_.get());
    GEMMLOOM_CU(cuEventElapsedTime, &elapsed, start_.get(), stop_.get());
    return std::max(elapsed, 1e-3F);  // events resolve about a microsecond
  }

 private:
  static Owner<CUevent> make_event() {
    CUevent event = nullptr;
    GEMMLOOM_CU(cuEventCreate, &event, CU_EVENT_DEFAULT);
    return {event, GEMMLOOM_DRIVER(cuEventDestroy)};
  }

  Owner<CUevent> start_ = make_event();
  Owner<CUevent> stop_ = make_event();
};

Owner<CUgraphExec> capture(const Side& side, int calls, int sets, CUstream stream) {
  CUgraph graph = nullptr;
  GEMMLOOM_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    for (int call = 0; call < calls; ++call) side(call % sets, stream);
  } catch (...) {
    if (GEMMLOOM_DRIVER(cuStreamEndCapture)(stream, &graph) == CUDA_SUCCESS) {
      GEMMLOOM_DRIVER(cuGraphDestroy)(graph);
    }
    throw;
  }
  GEMMLOOM_CU(cuStreamEndCapture, stream, &graph);
  const Owner<CUgraph> owner(graph, GEMMLOOM_DRIVER(cuGraphDestroy));
  CUgraphExec executable = nullptr;
  GEMMLOOM_CU(cuGraphInstantiateWithFlags, &executable, graph, 0);
  return {executable, GEMMLOOM_DRIVER(cuGraphExecDestroy)};
}

/// One side's turn: a graph of calls, launched often enough to last.
class Turn {
 public:
  Turn(const Side& side, int sets, double turn_ms, CUstream stream) : stream_(stream) {
    side(0, stream);  // loads code and sets up libraries, outside the capture
    const double call_ms = Interval(stream, [&] { side(sets - 1, stream); }).milliseconds();
    const double wanted = std::min(std::min(turn_ms, graph_ms) / call_ms, most_calls_in_graph);
    calls_ = static_cast<int>(std::ceil(wanted / sets)) * sets;
    graph_ = capture(side, calls_, sets, stream);
    GEMMLOOM_CU(cuGraphUpload, graph_.get(), stream);
    launches_ = std::max(1, static_cast<int>(std::lround(turn_ms / take().milliseconds())));
  }

  [[nodiscard]] Interval take() const {
    return {stream_, [&] {
              for (int i = 0; i < launches_; ++i) GEMMLOOM_CU(cuGraphLaunch, graph_.get(), stream_);
            }};
  }

  [[nodiscard]] double calls() const { return static_cast<double>(calls_) * launches_; }

 private:
  CUstream stream_;
  Owner<CUgraphExec> graph_{nullptr, nullptr};
  int calls_ = 0;
  int launches_ = 1;
};

}  // namespace

std::vector<double> time_sides(const Fixture& fixture, std::span<const Side> sides,
                               const Schedule& schedule) {
  if (fixture.device().emulated()) throw Error("the emulator has no speed to measure");
  fixture.device().synchronize();
  const Owner<CUstream> stream = make_stream();
  std::vector<Turn> turns;
  for (const Side& side : sides) {
    turns.emplace_back(side, fixture.sets(), schedule.turn_ms, stream.get());
  }

  // Everything is queued before any time is read, so the GPU never idles between turns.
  if (schedule.lead_in && !turns.empty()) static_cast<void>(turns.back().take());
  std::vector<std::vector<Interval>> intervals(sides.size());
  for (int round = 0; round < schedule.rounds; ++round) {
    for (std::size_t place = 0; place < sides.size(); ++place) {
      const std::size_t side = (round + place) % sides.size();
      intervals[side].push_back(turns[side].take());
    }
  }

  std::vector<double> medians;
  for (std::size_t side = 0; side < sides.size(); ++side) {
    std::vector<double> microseconds;
    for (const Interval& interval : intervals[side]) {
      microseconds.push_back(1e3 * interval.milliseconds() / turns[side].calls());
    }
    medians.push_back(median(microseconds));
  }
  return medians;
}

}  // namespace gemmloom::cli
