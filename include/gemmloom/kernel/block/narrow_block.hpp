// The block GEMM for codes that meet only a few columns. wgmma takes as long over 8 columns as over
// 32, so here each wave multiplies alone, by mma.sync, and leaves its sums where wgmma would.
#pragma once

#include "gemmloom/kernel/arch/mma.hpp"
#include "gemmloom/kernel/arch/tma.hpp"
#include "gemmloom/kernel/block/coded_chunk.hpp"

namespace gemmloom::detail {

constexpr int most_narrow_columns = 32;

constexpr const char* why_not_narrow_block(const Spec& spec) {
  if (!spec.decodes(Side::a) || spec.promotes || spec.b_major != Major::k ||
      spec.tile_n > most_narrow_columns) {
    return "specialized takes mma.sync only to decode, against at most 32 columns whose K is "
           "contiguous";
  }
  return why_not_holding_block(spec);
}

/// Of each stretch of K, a lane takes the 16 codes that lie together in its quarter of a row. Any
/// order of K will do if b has it too, so they need no shuffle.
template <Spec S>
class NarrowBlock : public GroupBlock<S> {
  using Base = GroupBlock<S>;
  using Decode = Decoder<S, Side::a>;
  static constexpr int strips = Base::strips;
  static constexpr int bits = bits_of(S.stored(Side::a));
  static constexpr LaneOrder order{bits};
  static constexpr int pairs = LaneOrder::per_lane / 2;
  static constexpr int pairs_per_word = order.pairs_per_word();
  /// How many of the table's entries a lane's codes have.
  static constexpr int runs =
      S.lane_order && S.stages_scales() ? ceil_div(LaneOrder::stretch, S.scale_k) : 1;

  struct RowCodes {
    Vector<u32, pairs / pairs_per_word> words;
    typename Decode::Entry scales[runs];
  };
  struct Columns {
    u32 pairs_of[S.tile_n / 8][pairs];
  };

 public:
  using Sums = typename Base::Sums;
  static constexpr bool lags = false;

  GEMMLOOM_INLINE explicit NarrowBlock(u32 wave) : Base(wave) {}

  GEMMLOOM_INLINE Sums start(const Work& /*work*/) const {
    Sums sums(this->corner(), this->wave_);
    sums.fill(0);
    return sums;
  }

  template <class Release>
  GEMMLOOM_INLINE void multiply(Sums& sums, Stage stage, bool /*first*/, Release release,
                                Site site = Site::here()) const {
    GEMMLOOM_UNROLL
    for (int k = 0; k < S.tile_k; k += LaneOrder::stretch) {
      const Columns columns = read_columns(stage.b, k, site);
      RowCodes rows[strips][2];
      GEMMLOOM_UNROLL
      for (int i = 0; i < 2 * strips; ++i)
        rows[i / 2][i % 2] = read_row(stage.a, i / 2 * Wgmma::m + i % 2 * 8, k, site);
      GEMMLOOM_UNROLL
      for (int i = 0; i < pairs / 2 * strips; ++i) {
        const int pair = i / strips * 2, strip = i % strips;
        u32 fragment[4];
        GEMMLOOM_UNROLL
        for (int j = 0; j < 4; ++j) fragment[j] = decode(rows[strip][j % 2], pair + j / 2);
        GEMMLOOM_UNROLL
        for (int eight = 0; eight < S.tile_n / 8; ++eight) {
          Mma<S.input>::multiply_half(sums.in_flight() + strip * Sums::strip_size + 4 * eight,
                                      fragment, columns.pairs_of[eight] + pair, site);
        }
      }
    }
    // An arrival can overtake reads whose values nothing has used yet, and TMA would overwrite
    // them.
    fence_async_proxy(site);
    release();
  }

  /// Each row's sums go to the lanes that are expected to have them.
  GEMMLOOM_INLINE void retire(Sums& sums, Site site = Site::here()) const {
    const u32 partner = (lane_index() / 4 ^ own_row()) * 4;
    GEMMLOOM_UNROLL
    for (float& sum : sums.in_flight())
      sum = bits_as<float>(wave_exchange(bits_as<u32>(sum), partner, site));
  }

 private:
  /// With the bits reversed, the rows that are read at once lie in different banks.
  GEMMLOOM_INLINE static u32 own_row() {
    const u32 quad = lane_index() / 4;
    return (quad & 2) | quad >> 2 | (quad & 1) << 2;
  }

  GEMMLOOM_INLINE RowCodes read_row(Shared tile, int down, int k, Site site) const {
    constexpr TileLayout in = operand_tile(S, Side::a);
    const u32 row = this->corner().row + own_row();
    const int quarter = static_cast<int>(lane_index() % 4);
    const u32 start = in.offset(row, order.byte_of_lane(quarter));
    RowCodes codes{load<decltype(codes.words)>(tile + in.step(start, down, k * bits / 8), site)};
    if constexpr (S.stages_scales()) {
      const bool by_lane = !S.lane_order && S.scale_k < LaneOrder::stretch;
      const ScaleTable<S, Side::a> table(tile, row,
                                         by_lane ? quarter * LaneOrder::per_lane / S.scale_k : 0);
      GEMMLOOM_UNROLL
      for (int i = 0; i < runs; ++i) codes.scales[i] = table.read(down, k / S.scale_k + i, site);
    }
    return codes;
  }

  GEMMLOOM_INLINE static u32 decode(const RowCodes& row, int pair) {
    auto scale = row.scales[pair * runs / pairs];
    if constexpr (S.a_coding.by_fours) {
      scale = S.lane_order ? Decode::one_of_four(scale, pair / 2)
                           : Decode::lanes_one_of_four(scale, lane_index() % 4);
    }
    return Decode::pair(row.words.at[pair / pairs_per_word], pair % pairs_per_word * bits, scale);
  }

  /// Pairs of b's values, each for the pair of codes that has the same number.
  GEMMLOOM_INLINE static Columns read_columns(Shared tile, int k, Site site) {
    constexpr TileLayout in = operand_tile(S, Side::b);
    const u32 lane = lane_index();
    const u32 start = S.lane_order ? in.offset(lane % 8, lane / 8 * vector_bytes)
                                   : in.offset(lane / 4, lane % 4 * 2 * vector_bytes);
    Columns columns;
    GEMMLOOM_UNROLL
    for (int i = 0; i < S.tile_n / 4; ++i) {
      const int further = i % 2 * (S.lane_order ? 4 : 1) * vector_bytes;
      const Shared from = tile + in.step(start, i / 2 * 8, 2 * k + further);
      u32* to = columns.pairs_of[i / 2] + i % 2 * 4;
      const auto words =
          S.lane_order ? load_matrices<false>(from, site) : load<Vector<u32>>(from, site);
      GEMMLOOM_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        // A pair's codes are half a word apart.
        const int first = pair / pairs_per_word * 2 * pairs_per_word + pair % pairs_per_word;
        to[pair] = S.lane_order ? words.at[pair]
                                : join_halves(words.at[first / 2],
                                              words.at[(first + pairs_per_word) / 2], first % 2);
      }
    }
    return columns;
  }
};

}  // namespace gemmloom::detail
