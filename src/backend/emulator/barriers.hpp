// Barriers that waves wait at: of a workgroup, named, and of the cluster.
#pragma once

#include "backend/emulator/lanes.hpp"

namespace gemmloom::emulator {

class Barriers {
 public:
  Barriers(Lanes& lanes, const Geometry& geometry, Observer* observer)
      : lanes_(lanes),
        geometry_(geometry),
        observer_(observer),
        workgroups_(geometry.cluster_size) {}

  void sync(int id, int threads) {
    if (detail::is_amd(geometry_.target) && (id != 0 || threads != 0)) {
      lanes_.fail(Hazard::invalid_operation, "{} has no named barriers, only the workgroup's",
                  detail::name_of(geometry_.target));
    }
    if (id < 0 || id >= barriers_per_workgroup || threads < 0 || threads > geometry_.threads ||
        threads % geometry_.wave_size() != 0) {
      lanes_.fail(Hazard::invalid_operation,
                  "barrier {} of {} threads: there are {} barriers, each for whole waves out of {} "
                  "threads",
                  id, threads, barriers_per_workgroup, geometry_.threads);
    }
    const std::pair arguments{id, threads};
    lanes_.together(lanes_.wave(), &arguments, [&](std::span<Lane> wave) {
      lanes_.require_same(wave, arguments, "lanes of one wave name different barriers");
      const int rank = lanes_.running().rank;
      Barrier& barrier = workgroups_[rank][id];
      if (!barrier.waiting.empty() && barrier.threads != threads) {
        lanes_.throw_fault(Hazard::divergent_barrier,
                           fmt::format("waves disagree on the thread count of barrier {}", id),
                           {barrier.waiting.front()->event});
      }
      barrier.threads = threads;
      wait_at(barrier, threads == 0 ? lanes_.live_waves(rank) : threads / geometry_.wave_size());
    });
  }

  void wave_sync() {
    lanes_.together(lanes_.wave(), nullptr, [&](std::span<Lane> /*wave*/) {
      if (observer_ != nullptr) observer_->release({&lanes_.running().event, 1}, false);
    });
  }

  void cluster_sync() {
    lanes_.together(lanes_.wave(), nullptr,
                    [&](std::span<Lane> /*wave*/) { wait_at(cluster_, live_waves_of_cluster()); });
  }

  /// The running lane has exited, so nobody waits for it any longer.
  void after_exit() {
    if (lanes_.wave().live > 0) return;
    const int rank = lanes_.running().rank;
    for (Barrier& barrier : workgroups_[rank]) {
      if (barrier.threads == 0) release_if_full(barrier, lanes_.live_waves(rank));
    }
    release_if_full(cluster_, live_waves_of_cluster());
  }

 private:
  static constexpr int barriers_per_workgroup = 16;

  struct Barrier {
    int threads = 0;             // 0 for all that have not exited
    std::vector<Lane*> waiting;  // one lane for each wave
  };

  void wait_at(Barrier& barrier, int expected_waves) {
    barrier.waiting.push_back(&lanes_.running());
    release_if_full(barrier, expected_waves);
    lanes_.block();
  }

  void release_if_full(Barrier& barrier, int expected_waves) {
    if (barrier.waiting.empty() || std::ssize(barrier.waiting) < expected_waves) return;
    std::vector<Event> waves;
    for (Lane* lane : barrier.waiting) {
      waves.push_back(lane->event);
      lanes_.wake(*lane);
    }
    barrier.waiting.clear();
    const bool deserted = &barrier != &cluster_ && barrier.threads == 0 &&
                          lanes_.live_lanes(lanes_.running().rank) < geometry_.threads;
    if (observer_ != nullptr) observer_->release(waves, deserted);
  }

  [[nodiscard]] int live_waves_of_cluster() const {
    int waves = 0;
    for (int rank = 0; rank < geometry_.cluster_size; ++rank) waves += lanes_.live_waves(rank);
    return waves;
  }

  Lanes& lanes_;
  Geometry geometry_;
  Observer* observer_;
  std::vector<std::array<Barrier, barriers_per_workgroup>> workgroups_;
  Barrier cluster_;
};

}  // namespace gemmloom::emulator
