// One shared buffer. A K tile's multiplies run beside the next one's stores and the load after it.
#pragma once

#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct ComputePipeline {
  static constexpr Needs needs(const Spec& /*spec*/) {
    return {.staged_tiles = 1, .fragment_tiles = 1};
  }
  static constexpr const char* why_not(const Spec& spec) { return why_not_fixed_schedule(spec, 1); }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      auto staged = tiles.fetch();
      auto sums = parts.block.start(work);
      // The first step multiplies zeros, which keeps the loop free of branches.
      typename Parts::Fragments previous{};
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        block_sync();  // read
        tiles.commit(staged, parts.stage(0));
        staged = tiles.fetch();
        parts.block.multiply(sums, previous);
        block_sync();  // written
        previous = parts.block.load(parts.stage(0));
      });
      parts.block.multiply(sums, previous);
      parts.finish(work, sums);
    }
  }
};

}  // namespace gemmloom::detail
