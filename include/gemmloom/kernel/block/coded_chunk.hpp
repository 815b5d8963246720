// A lane's codes and scales for one chunk of K, which it decodes for wgmma.
#pragma once

#include "gemmloom/kernel/block/holding_block.hpp"
#include "gemmloom/kernel/block/lane_order.hpp"
#include "gemmloom/kernel/block/scale_table.hpp"

namespace gemmloom::detail {

template <Spec S>
class CodedChunk {
  using Decode = Decoder<S, Side::a>;
  static constexpr int strips = group_strips(S);
  static constexpr int depth = held_chunk(S);
  static constexpr int pairs = depth / 8;  // of one row, in one lane
  static constexpr int bits = bits_of(S.stored(Side::a));
  static constexpr LaneOrder order{bits};
  static constexpr int pairs_per_word = S.lane_order ? order.pairs_per_word() : 1;
  static constexpr int run = S.stages_scales() ? lesser(S.scale_k, depth) : depth;

 public:
  GEMMLOOM_INLINE CodedChunk(Shared tile, int wave_row, int k, Site site) {
    constexpr TileLayout in = operand_tile(S, Side::a);
    const u32 row = wave_row + lane_index() / 4;
    const int quad = static_cast<int>(lane_index() % 4);
    const u32 start = in.offset(row, S.lane_order ? order.byte_of_lane(quad) : quad * 2 * bits / 8);
    const ScaleTable<S, Side::a> table(tile, row);
    GEMMLOOM_UNROLL
    for (int i = 0; i < 2 * strips; ++i) {
      Row& to = rows_[i / 2][i % 2];
      const int down = i / 2 * Wgmma::m + i % 2 * 8;
      if constexpr (S.lane_order) {
        to.words = load<decltype(to.words)>(tile + in.step(start, down, order.byte_of(k)), site);
      } else {
        GEMMLOOM_UNROLL
        for (int pair = 0; pair < pairs; ++pair) {
          const Shared at = tile + in.step(start, down, (k + 8 * pair) * bits / 8);
          to.words.at[pair] = load<Unsigned<2 * bits / 8>>(at, site);
        }
      }
      if constexpr (S.stages_scales()) {
        GEMMLOOM_UNROLL
        for (int j = 0; j < depth / run; ++j)
          to.scales[j] = table.read(down, (k + j * run) / S.scale_k, site);
      }
    }
  }

  /// A fragment's words are the upper and lower rows' first pairs, then their second pairs.
  GEMMLOOM_INLINE u32 word(int index, int k) const {
    const Row& row = rows_[index / 4 % strips][index % 2];
    const int pair = index / 4 / strips * 2 + index / 2 % 2;
    const u32 codes = row.words.at[pair / pairs_per_word];
    auto scale = row.scales[8 * pair / run];
    if constexpr (S.a_coding.by_fours)
      scale = Decode::one_of_four(scale, (k + 8 * pair) % S.scale_k * 4 / S.scale_k);
    return Decode::pair(S.lane_order ? codes : Decode::spread(codes), pair % pairs_per_word * bits,
                        scale);
  }

 private:
  struct Row {
    Vector<u32, pairs / pairs_per_word> words;
    typename Decode::Entry scales[depth / run];
  };

  Row rows_[strips][2]{};
};

}  // namespace gemmloom::detail
