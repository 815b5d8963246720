// Which block GEMM serves a kernel on wgmma.
#pragma once

#include "gemmloom/kernel/block/narrow_block.hpp"
#include "gemmloom/kernel/block/promoting_block.hpp"
#include "gemmloom/kernel/block/transposed_chunk.hpp"

namespace gemmloom::detail {

template <Spec S>
using ChunkOf = Choose<S.decodes(Side::a), CodedChunk<S>, TransposedChunk<S>>;
template <Spec S>
using GroupBlockOf =
    Choose<S.promotes, PromotingBlock<S>,
           Choose<S.by_waves, NarrowBlock<S>,
                  Choose<S.lanes_read_a(), HoldingBlock<S, ChunkOf<S>>, GroupBlock<S>>>>;

/// A lane's sums, and what else its block GEMM keeps in registers.
constexpr int group_block_registers(const Spec& spec) {
  return spec.sums_per_lane() + (spec.promotes         ? promoting_registers(spec)
                                 : spec.lanes_read_a() ? holding_registers(spec)
                                                       : 0);
}

constexpr const char* why_not_group_blocks(const Spec& spec) {
  if (const char* reason = why_not_group_block(spec)) return reason;
  if (spec.by_waves) return why_not_narrow_block(spec);
  if (spec.promotes) return why_not_promoting_block(spec);
  return spec.lanes_read_a() ? why_not_holding_block(spec) : nullptr;
}

}  // namespace gemmloom::detail
