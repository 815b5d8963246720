// The little that pipelines share.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/arch/mbarrier.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// Calls `step(phase)` once for each K tile, with `phase` counting 0 to `Phases` - 1 and round
/// again. The loop is unrolled that far, so `phase` may index registers.
template <int Phases, class Step>
GEMMLOOM_INLINE void for_each_k_tile(const Work& work, Step step) {
  // AMD's compiler counts the loads in flight only in a loop with no branch, so there the last,
  // partial round follows the loop.
  constexpr bool whole_rounds = is_amd(this_target);
  int left = work.k_tiles();
  GEMMLOOM_NO_UNROLL
  for (; left >= (whole_rounds ? Phases : 1); left -= Phases) {
    GEMMLOOM_UNROLL
    for (int phase = 0; phase < Phases; ++phase) {
      if (whole_rounds || phase < left) step(phase);
    }
  }
  if constexpr (whole_rounds) {
    GEMMLOOM_UNROLL
    for (int phase = 0; phase < Phases - 1; ++phase) {
      if (phase < left) step(phase);
    }
  }
}

/// Waits until only this lane's newest `Pending` copies of a K tile are in flight.
template <int Pending, class Cursor>
GEMMLOOM_INLINE void wait_for(const Cursor& tiles, Site site = Site::here()) {
  tiles.template wait<Pending>(site);
}

/// A position in a ring of stages, and the parity of the lap.
template <int Slots>
struct Ring {
  u32 slot = 0;
  u32 parity = 0;

  GEMMLOOM_INLINE void advance() {
    if (++slot == Slots) {
      slot = 0;
      parity ^= 1;
    }
  }
  GEMMLOOM_INLINE void skip(u32 steps) {
    parity ^= (slot + steps) / Slots % 2;
    slot = (slot + steps) % Slots;
  }
};

/// Calls `step(slot, slot_before)` for each K tile, going round a ring from its start. AMD's reads
/// take only constant offsets, so there the loop is unrolled.
template <int Slots, class Step>
GEMMLOOM_INLINE void for_each_slot(const Work& work, Step step) {
  constexpr bool unrolled = is_amd(this_target);
  Ring<Slots> ring;
  for_each_k_tile<unrolled ? Slots : 1>(work, [&](int phase) {
    const u32 slot = unrolled ? phase : ring.slot;
    step(slot, slot == 0 ? Slots - 1 : slot - 1);
    ring.advance();
  });
}

/// Whether a slice must be asked for before the last one's multiplies, to be read beside them.
/// ptxas reads ahead by itself, as far as its registers allow, and so fits larger tiles.
constexpr bool names_next_slice(const Spec& spec) { return is_amd(spec.target); }

/// Multiplies the `held` slice, and replaces it with the one that `read()` gives meanwhile.
template <class Parts, class Sums, class Read>
GEMMLOOM_INLINE void pass_slice(const Parts& parts, Sums& sums, typename Parts::Slice& held,
                                Read read, Site site = Site::here()) {
  if constexpr (names_next_slice(Parts::spec)) {
    const auto next = read();
    parts.block.multiply(sums, held, site);
    held = next;
  } else {
    parts.block.multiply(sums, held, site);
    held = read();
  }
}

/// The rule of a pipeline that has a fixed number of stages and orders its own reads.
constexpr const char* why_not_fixed_schedule(const Spec& spec, int stages) {
  if (spec.stages != stages) return "this pipeline has a fixed number of stages";
  return spec.scheduler == Scheduler::intrawave ? nullptr : "this pipeline has no interwave form";
}

}  // namespace gemmloom::detail
