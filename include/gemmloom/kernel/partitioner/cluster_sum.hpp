// Sums a tile's parts inside a cluster. Each wave's rows have an owner, to whose shared memory the
// other workgroups send their sums. A cluster takes one tile only.
#pragma once

#include "gemmloom/kernel/arch/mbarrier.hpp"
#include "gemmloom/kernel/block/accumulator.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

constexpr int owned_waves(const Spec& spec) { return ceil_div(spec.waves(), spec.cluster_k); }
constexpr int inbox_bytes(const Spec& spec) {
  return owned_waves(spec) * (spec.cluster_k - 1) * wave_sum_bytes(spec);
}
/// A large inbox lies over the stages, so senders must first hear that those are finished with.
constexpr bool inbox_overlays_stages(const Spec& spec) { return inbox_bytes(spec) > 16384; }
constexpr int cluster_sum_mbarriers(const Spec& spec) {
  return spec.reduction == Reduction::cluster ? 1 + owned_waves(spec) : 0;
}

template <Spec S>
class ClusterSum {
 public:
  GEMMLOOM_INLINE ClusterSum(Shared inbox, Mbarrier barriers, ClusterPlace place)
      : inbox_(inbox), stages_free_(barriers), landed_(barriers[1]), place_(place) {}

  /// Called by one lane, before the cluster first meets.
  GEMMLOOM_INLINE void init() const {
    stages_free_.init(S.cluster_k * S.waves());
    GEMMLOOM_UNROLL
    for (int i = 0; i < owned_waves(S); ++i) landed_[i].init(1);
  }

  /// True in the wave that now holds the whole sum. The order of additions is fixed.
  template <class Sums>
  GEMMLOOM_INLINE bool operator()(Sums& sums) const {
    constexpr int others = S.cluster_k - 1;
    const int owner = static_cast<int>(sums.wave() % S.cluster_k);
    const u32 owned = sums.wave() / S.cluster_k;
    const Shared mail = inbox_ + owned * others * wave_sum_bytes(S);

    if constexpr (inbox_overlays_stages(S)) {
      if (lane_index() < S.cluster_k)
        stages_free_.arrive_in(rank_of(static_cast<int>(lane_index())));
      stages_free_.wait(0);
    }
    if (place_.k != owner) {
      const Shared letter = mail + (place_.k - (place_.k > owner ? 1 : 0)) * wave_sum_bytes(S);
      sums.save(Mbarrier::seen_from_here(rank_of(owner), letter),
                [&](Shared place, const Vector<float>& vector) {
                  landed_[owned].send(rank_of(owner), place, vector);
                });
      return false;
    }
    if (lane_index() == 0) landed_[owned].arrive_expecting(others * wave_sum_bytes(S));
    landed_[owned].wait(0);
    GEMMLOOM_NO_UNROLL
    for (int i = 0; i < others; ++i) sums.add(mail + i * wave_sum_bytes(S));
    return true;
  }

 private:
  GEMMLOOM_INLINE int rank_of(int k) const { return ClusterPlace{place_.m, place_.n, k}.rank(S); }

  Shared inbox_;
  Mbarrier stages_free_, landed_;
  ClusterPlace place_;
};

}  // namespace gemmloom::detail
