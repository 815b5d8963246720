// The block GEMM on wgmma whose a passes through registers. Lanes ready one chunk of K while the
// chunk before it is multiplied.
#pragma once

#include "gemmloom/kernel/block/group_block.hpp"

namespace gemmloom::detail {

/// A stage has an even number of chunks, so each always goes to the same of two sets of registers.
constexpr int held_chunk(const Spec& spec) {
  return lesser(spec.tile_k / 2, (group_strips(spec) > 1 ? 64 : 128) / bytes_of(spec.input));
}
constexpr int held_words(const Spec& spec) {
  return group_strips(spec) * held_chunk(spec) * bytes_of(spec.input) / 8;
}

/// What a lane holds beside the tile's sums: two chunks, and what it has read of the next.
constexpr int holding_registers(const Spec& spec) {
  return 2 * held_words(spec) + held_words(spec) / (spec.lane_order ? 2 : 1);
}

constexpr const char* why_not_holding_block(const Spec& spec) {
  return spec.tile_k * bytes_of(spec.input) >= 128 && is_power_of_two(spec.tile_k)
             ? nullptr
             : "for wgmma to take a from registers, a K tile must be a power of two from 128 bytes "
               "up";
}

/// A `Chunk` reads a stage, and gives the words of fragments: step by step, and strip by strip.
template <Spec S, class Chunk>
class HoldingBlock : public GroupBlock<S> {
  using Base = GroupBlock<S>;
  static constexpr int strips = Base::strips;
  static constexpr int depth = held_chunk(S);
  static constexpr int words = held_words(S);

 public:
  struct Sums : Base::Sums {
    u32 held[2][words];  // wgmma reads them until they are retired

    GEMMLOOM_INLINE Sums(Coord corner, u32 wave) : Base::Sums(corner, wave) {}
  };

  GEMMLOOM_INLINE explicit HoldingBlock(u32 wave) : Base(wave) {}

  GEMMLOOM_INLINE Sums start(const Work& work) const {
    Sums sums(this->corner(), this->wave_);
    if (work.k_tiles() == 0) sums.fill(0);
    return sums;
  }

  template <class Release>
  GEMMLOOM_INLINE void multiply(Sums& sums, Stage stage, bool first, Release release,
                                Site site = Site::here()) const {
    Chunk chunk(stage.a, this->corner().row, 0, site);
    GEMMLOOM_UNROLL
    for (int k = 0; k < S.tile_k; k += depth) {
      auto& held = sums.held[k / depth % 2];
      if (k >= 2 * depth) Wgmma::wait<1>(site);
      touch_registers(held, sizeof(held), site);
      GEMMLOOM_UNROLL
      for (int i = 0; i < words; ++i) held[i] = chunk.word(i, k);
      if (k + depth < S.tile_k) chunk = Chunk(stage.a, this->corner().row, k + depth, site);

      Wgmma::pin(held);
      if (k == 0) Wgmma::pin(sums.in_flight());
      Wgmma::fence(site);
      GEMMLOOM_UNROLL
      for (int i = 0; i < words / 4; ++i) {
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
};

}  // namespace gemmloom::detail
