// Sums a tile's parts through global memory. Nobody waits: the last wave to arrive adds them all,
// in K order, so the bits do not depend on who that is.
#pragma once

#include "gemmloom/kernel/block/accumulator.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// A counter holds a random tag above its count, and any other value means zero. So the caller's
/// workspace needs no clearing, which would cost a launch.
constexpr u64 counter_capacity = 1024;
constexpr int counter_bytes = 8;

/// A worker can have two partial tiles: the end of one, then the start of another.
constexpr int slots_per_worker = 2;

/// Lane 0's value. With every branch uniform, ptxas keeps the main loop in uniform registers.
GEMMLOOM_INLINE u64 from_leader(u64 value) {
  const u64 high = wave_broadcast(static_cast<u32>(value >> 32));
  return high << 32 | wave_broadcast(static_cast<u32>(value));
}

template <Spec S, class Sums>
GEMMLOOM_INLINE bool sum_in_workspace(const PartitionParams& params, int rank, const Work& work,
                                      Sums& sums) {
  if (work.parts == 1) return true;
  const auto index = [&](int worker) {
    return static_cast<i64>((worker * S.cluster_size() + rank) * S.waves() + sums.wave());
  };
  const auto slot = [&](int part) {
    const i64 at = index(work.first_worker + part) * slots_per_worker + (part == 0 ? 1 : 0);
    return params.partial_sums + at * wave_sum_bytes(S);
  };
  const auto count = [&](u64 word) {
    return word - params.counter_tag < counter_capacity
               ? static_cast<u32>(word - params.counter_tag)
               : 0;
  };
  const Global counter = params.counters + index(work.first_worker) * counter_bytes;
  const u32 others = work.parts - 1;
  const bool leader = lane_index() == 0;

  // The first addition commutes, so either of the first two parts can stay in its registers.
  const bool stays = work.part < 2;
  u64 seen = from_leader(leader ? load_acquire(counter) : 0);
  if (!stays || count(seen) != others) {
    sums.save(slot(work.part));
    wave_sync();
    GEMMLOOM_NO_UNROLL
    for (u64 expected = ~seen; seen != expected;) {
      expected = seen;
      const u64 raised = params.counter_tag + count(expected) + 1;
      seen = from_leader(leader ? compare_and_swap(counter, expected, raised) : 0);
    }
    if (count(seen) != others) return false;
  }
  if (leader) store(counter, u64{0});
  wave_sync();

  if (!stays) sums.fill(-0.0F);  // unlike +0, this leaves every addend's bits alone
  GEMMLOOM_NO_UNROLL
  for (int part = 0; part < work.parts; ++part) {
    if (!stays || part != work.part) sums.add(slot(part));
  }
  return true;
}

}  // namespace gemmloom::detail
