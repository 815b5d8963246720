// b skips shared memory: each wave loads its own fragments, a K tile ahead. a has two buffers.
#pragma once

#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct DirectBPipeline {
  static constexpr Needs needs(const Spec& /*spec*/) {
    return {.buffers = 2, .staged_tiles = 1, .direct_b = true};
  }
  static constexpr const char* why_not(const Spec& spec) { return why_not_fixed_schedule(spec, 2); }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    Ring<2> buffer;  // runs on from one work to the next
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      auto a_staged = tiles.a.fetch();
      decltype(tiles.b.fetch()) b_fragments[2];
      b_fragments[0] = tiles.b.fetch();

      auto sums = parts.block.start(work);
      for_each_k_tile<2>(work, [&](int set) {
        const Shared a_tile = parts.stage(buffer.slot).a;
        tiles.a.commit(a_staged, a_tile);
        a_staged = tiles.a.fetch();
        b_fragments[1 - set] = tiles.b.fetch();
        block_sync();  // this buffer written, the other read
        parts.block.consume_with(sums, a_tile, b_fragments[set]);
        buffer.advance();
      });
      parts.finish(work, sums);
    }
  }
};

}  // namespace gemmloom::detail
