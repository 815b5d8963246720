// One shared buffer, with `stages` K tiles on their way to it in registers.
#pragma once

#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct MemoryPipeline {
  static constexpr Needs needs(const Spec& spec) { return {.staged_tiles = spec.stages}; }
  static constexpr const char* why_not(const Spec& spec) {
    return spec.stages > 8 ? "the memory pipeline prefetches 1 to 8 K tiles" : nullptr;
  }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    constexpr int depth = Parts::spec.stages;
    const Stage buffer = parts.stage(0);
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      decltype(tiles.fetch()) ahead[depth];
      GEMMLOOM_UNROLL
      for (auto& staged : ahead) staged = tiles.fetch();

      auto sums = parts.block.start(work);
      for_each_k_tile<depth>(work, [&](int oldest) {
        tiles.commit(ahead[oldest], buffer);
        ahead[oldest] = tiles.fetch();
        block_sync();  // written
        parts.block.consume(sums, buffer, [] {
          block_sync();  // read
        });
      });
      parts.finish(work, sums);
    }
  }
};

}  // namespace gemmloom::detail
