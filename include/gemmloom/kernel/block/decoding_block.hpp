// The block GEMM on wgmma whose a is codes. Lanes decode one chunk of K into registers while the
// chunk before it is multiplied.
#pragma once

#include "gemmloom/kernel/block/group_block.hpp"
#include "gemmloom/kernel/block/lane_order.hpp"
#include "gemmloom/kernel/block/scale_table.hpp"

namespace gemmloom::detail {

/// A stage has an even number of chunks, so each always goes to the same of two sets of registers.
constexpr int decoded_chunk(const Spec& spec) {
  return lesser(spec.tile_k / 2, group_strips(spec) > 1 ? 32 : 64);
}

/// What a lane holds beside the tile's sums: two decoded chunks, and the next one's codes.
constexpr int decoding_registers(const Spec& spec) {
  const int chunk = group_strips(spec) * decoded_chunk(spec) / 4;
  return 2 * chunk + (spec.lane_order ? chunk / 2 : chunk);
}

constexpr const char* why_not_decoding_block(const Spec& spec) {
  return spec.tile_k >= LaneOrder::stretch && is_power_of_two(spec.tile_k)
             ? nullptr
             : "to decode for wgmma, a K tile must be a power of two from 64 up";
}

template <Spec S>
class DecodingBlock : public GroupBlock<S> {
  using Base = GroupBlock<S>;
  using Decode = Decoder<S, Side::a>;
  static constexpr int strips = Base::strips;
  static constexpr int chunk = decoded_chunk(S);
  static constexpr int steps = chunk / Base::k_step;
  static constexpr int pairs = chunk / 8;  // of one row, in one lane
  static constexpr int bits = bits_of(S.stored(Side::a));
  static constexpr LaneOrder order{bits};
  static constexpr int pairs_per_word = S.lane_order ? order.pairs_per_word() : 1;
  static constexpr int run = S.stages_scales() ? lesser(S.scale_k, chunk) : chunk;

  /// What a lane needs for one chunk of one row.
  struct RowCodes {
    Vector<u32, pairs / pairs_per_word> words;
    typename Decode::Entry scales[chunk / run];
  };
  struct Codes {
    RowCodes rows[strips][2];
  };

 public:
  struct Sums : Base::Sums {
    u32 held[2][strips * steps * 4];  // wgmma reads them until they are retired

    GEMMLOOM_INLINE Sums(Coord corner, u32 wave) : Base::Sums(corner, wave) {}
  };

  GEMMLOOM_INLINE explicit DecodingBlock(u32 wave) : Base(wave) {}

  GEMMLOOM_INLINE Sums start(const Work& work) const {
    Sums sums(this->corner(), this->wave_);
    if (work.k_tiles() == 0) sums.fill(0);
    return sums;
  }

  template <class Release>
  GEMMLOOM_INLINE void multiply(Sums& sums, Stage stage, bool first, Release release,
                                Site site = Site::here()) const {
    Codes codes = read(stage.a, 0, site);
    GEMMLOOM_UNROLL
    for (int k = 0; k < S.tile_k; k += chunk) {
      auto& held = sums.held[k / chunk % 2];
      if (k >= 2 * chunk) Wgmma::wait<1>(site);
      touch_registers(held, sizeof(held), site);
      decode(codes, k, held);
      if (k + chunk < S.tile_k) codes = read(stage.a, k + chunk, site);

      Wgmma::pin(held);
      if (k == 0) Wgmma::pin(sums.in_flight());
      Wgmma::fence(site);
      GEMMLOOM_UNROLL
      for (int i = 0; i < steps * strips; ++i) {
        const int at = k + i / strips * Base::k_step;
        Wgmma::multiply_held<S.input, S.tile_n, S.b_major>(
            sums.in_flight() + i % strips * Sums::strip_size, held + 4 * i,
            Base::template describe<Side::b>(stage.b, 0, at), !first || at > 0, site);
      }
      Wgmma::commit(site);
      if (k == 0) Wgmma::wait<1>(site);  // the stage before, whose last chunk had the other set
    }
    Base::template wait<1>(sums, site);
    release();
  }

 private:
  GEMMLOOM_INLINE Codes read(Shared tile, int k, Site site) const {
    constexpr TileLayout in = operand_tile(S, Side::a);
    const u32 row = this->corner().row + lane_index() / 4;
    const int quad = static_cast<int>(lane_index() % 4);
    const u32 start = in.offset(row, S.lane_order ? order.byte_of_lane(quad) : quad * 2 * bits / 8);
    const ScaleTable<S, Side::a> table(tile, row);
    Codes codes{};
    GEMMLOOM_UNROLL
    for (int i = 0; i < 2 * strips; ++i) {
      RowCodes& to = codes.rows[i / 2][i % 2];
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
        for (int j = 0; j < chunk / run; ++j)
          to.scales[j] = table.read(down, (k + j * run) / S.scale_k, site);
      }
    }
    return codes;
  }

  /// A fragment's registers are the upper and lower rows' first pairs, then their second pairs.
  GEMMLOOM_INLINE static void decode(const Codes& codes, int k, u32 (&held)[strips * steps * 4]) {
    GEMMLOOM_UNROLL
    for (int i = 0; i < strips * steps * 4; ++i) {
      const RowCodes& row = codes.rows[i / 4 % strips][i % 2];
      const int pair = i / 4 / strips * 2 + i / 2 % 2;
      const u32 word = row.words.at[pair / pairs_per_word];
      auto scale = row.scales[8 * pair / run];
      if constexpr (S.a_coding.by_fours)
        scale = Decode::one_of_four(scale, (k + 8 * pair) % S.scale_k * 4 / S.scale_k);
      held[i] = Decode::pair(S.lane_order ? word : Decode::spread(word),
                             pair % pairs_per_word * bits, scale);
    }
  }
};

}  // namespace gemmloom::detail
