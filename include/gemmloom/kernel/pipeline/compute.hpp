// One shared buffer. A K tile's last multiplies run beside the next one's stores and the load after
// it.
#pragma once

#include "gemmloom/kernel/block/instruction.hpp"
#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct ComputePipeline {
  static constexpr Needs needs(const Spec& spec) {
    return {.staged_tiles = 1,
            .held_slices = names_next_slice(spec) ? lesser(k_layers(spec), 2) : 1};
  }
  static constexpr const char* why_not(const Spec& spec) { return why_not_fixed_schedule(spec, 1); }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      auto staged = tiles.fetch();
      auto sums = parts.block.start(work);
      typename Parts::Slice held{};  // multiplying zeros first keeps the loop free of branches
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        block_sync();  // read
        tiles.commit(staged, parts.stage(0));
        staged = tiles.fetch();
        parts.block.multiply(sums, held);
        block_sync();  // written
        held = parts.block.load(parts.stage(0), 0);
        GEMMLOOM_UNROLL
        for (int i = 1; i < Parts::slices; ++i)
          pass_slice(parts, sums, held, [&] { return parts.block.load(parts.stage(0), i); });
      });
      parts.block.multiply(sums, held);
      parts.finish(work, sums);
    }
  }
};

}  // namespace gemmloom::detail
