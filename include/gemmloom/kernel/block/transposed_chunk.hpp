// A lane's chunk of tf32 whose K is not contiguous, which wgmma cannot read for itself.
#pragma once

#include "gemmloom/kernel/arch/mma.hpp"
#include "gemmloom/kernel/block/holding_block.hpp"

namespace gemmloom::detail {

/// Odd lanes read their deeper words first, which frees the banks. Sorting them again also keeps
/// ptxas from loading straight into registers that a wgmma still reads.
template <Spec S>
class TransposedChunk {
 public:
  /// `row` is the wave's first.
  GEMMLOOM_INLINE TransposedChunk(Shared tile, int row, int k, Site site) {
    using Fragment = Mma<Type::tf32>;
    constexpr TileLayout in = operand_tile(S, Side::a);
    constexpr int strips = group_strips(S), size = bytes_of(Type::tf32);
    const Coord lane = Coord{row, 0} + Fragment::of_lane(Side::a, lane_index());
    const u32 start = in.offset(lane.column + lane.column % 2 * Fragment::k / 2, lane.row * size);
    GEMMLOOM_UNROLL
    for (int i = 0; i < held_words(S); ++i) {
      const Coord word = Fragment::of_word(Side::a, i % 4);
      const Coord at{i / 4 % strips * Wgmma::m + word.row, k + i / 4 / strips * Fragment::k};
      words_[i] = load<u32>(
          tile + in.step(start ^ in.offset(word.column, 0), at.column, at.row * size), site);
    }
  }
  GEMMLOOM_INLINE u32 word(int index, int /*k*/) const {
    return lane_index() % 2 == 0 ? words_[index] : words_[index ^ 2];
  }

 private:
  u32 words_[held_words(S)];
};

}  // namespace gemmloom::detail
