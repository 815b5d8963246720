// Two shared buffers and two sets of fragments. While K tile t is multiplied, t + 1 is read, t + 2
// is written over t, and t + 3 is fetched: all behind one barrier.
#pragma once

#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct PingpongPipeline {
  static constexpr Needs needs(const Spec& /*spec*/) {
    return {.buffers = 2, .staged_tiles = 1, .fragment_tiles = 2};
  }
  static constexpr const char* why_not(const Spec& spec) { return why_not_fixed_schedule(spec, 2); }

  /// A variant may pass code to run after each half.
  template <class Parts, class AfterHalf>
  GEMMLOOM_INLINE static void run(Parts& parts, AfterHalf after_half) {
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      auto staged = tiles.fetch();
      typename Parts::Fragments fragments[2];
      const auto refill = [&](int half) {
        tiles.commit(staged, parts.stage(half));
        staged = tiles.fetch();
      };

      block_sync();  // the previous work's last read
      refill(0);
      block_sync();  // ping written
      fragments[0] = parts.block.load(parts.stage(0));
      refill(1);

      auto sums = parts.block.start(work);
      for_each_k_tile<2>(work, [&](int half) {
        block_sync();  // this half read, the other written
        fragments[1 - half] = parts.block.load(parts.stage(1 - half));
        refill(half);
        parts.block.multiply(sums, fragments[half]);
        after_half(half);
      });
      parts.finish(work, sums);
    }
  }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    run(parts, [](int /*half*/) {});
  }
};

}  // namespace gemmloom::detail
