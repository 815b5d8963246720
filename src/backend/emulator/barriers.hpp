// Barriers that waves wait at: of a workgroup, named, and of the cluster.
#pragma once

#include <array>
#include <vector>

#include "backend/emulator/lanes.hpp"

namespace gemmloom::emulator {

class Barriers {
 public:
  Barriers(Lanes& lanes, const Geometry& geometry, Observer* observer);

  void sync(int id, int threads);
  void wave_sync();
  void cluster_sync();
  /// The running lane has exited, so nobody waits for it any longer.
  void after_exit();

 private:
  static constexpr int barriers_per_workgroup = 16;

  struct Barrier {
    int threads = 0;             // 0 for all that have not exited
    std::vector<Lane*> waiting;  // one lane for each wave
  };

  void wait_at(Barrier& barrier, int expected_waves);
  void release_if_full(Barrier& barrier, int expected_waves);
  [[nodiscard]] int live_waves_of_cluster() const;

  Lanes& lanes_;
  Geometry geometry_;
  Observer* observer_;
  std::vector<std::array<Barrier, barriers_per_workgroup>> workgroups_;
  Barrier cluster_;
};

}  // namespace gemmloom::emulator
