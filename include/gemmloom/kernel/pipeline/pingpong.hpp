// Two shared buffers and two sets of fragments. While one buffer is read, a slice ahead of its
// multiplies, the next K tile is written to the other and a third is fetched: behind one barrier.
#pragma once

#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct PingpongPipeline {
  static constexpr Needs needs(const Spec& spec) {
    return {.buffers = 2, .staged_tiles = 1, .held_slices = names_next_slice(spec) ? 2 : 1};
  }
  static constexpr const char* why_not(const Spec& spec) { return why_not_fixed_schedule(spec, 2); }

  /// A variant may pass code to run after each half.
  template <class Parts, class AfterHalf>
  GEMMLOOM_INLINE static void run(Parts& parts, AfterHalf after_half) {
    Ring<2> buffer;  // runs on from one work to the next, so a write misses the buffer last read
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      auto staged = tiles.fetch();
      const auto refill = [&] {
        tiles.commit(staged, parts.stage(buffer.slot));
        staged = tiles.fetch();
      };
      refill();

      auto sums = parts.block.start(work);
      typename Parts::Slice held{};  // multiplying zeros first keeps the loop free of branches
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        const u32 half = buffer.slot;
        buffer.advance();
        block_sync();  // this half written, the other read
        GEMMLOOM_UNROLL
        for (int i = 0; i < Parts::slices; ++i) {
          pass_slice(parts, sums, held, [&] {
            const auto next = parts.block.load(parts.stage(half), i);
            if (i == 0) refill();
            return next;
          });
        }
        after_half(static_cast<int>(half));
      });
      parts.block.multiply(sums, held);
      parts.finish(work, sums);
    }
  }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    run(parts, [](int /*half*/) {});
  }
};

}  // namespace gemmloom::detail
