// Widens 4-bit codes to FP8 in registers, exactly, for one run of K in one strip.
#pragma once

#include "gemmloom/kernel/arch/matrix_copy.hpp"
#include "gemmloom/kernel/block/scale_table.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// Four codes are the selector of a permute, which looks them up in eight bytes.
template <Spec S>
class Widener {
  static constexpr TileLayout layout = operand_tile(S, Side::a);
  static constexpr int step = 32;
  /// In E5M2, the largest code times 2^13 is still finite, and the least times 2^-13 still normal.
  static constexpr u32 deepest = 2 * rebased_bits;

 public:
  static constexpr int steps = S.scale_k / step;

  /// `row` is the lane's upper one in its first strip.
  GEMMLOOM_INLINE Widener(Stage stage, u32 row, int down, int slot, Site site)
      : stage_(stage), row_(row), down_(down), slot_(slot), site_(site) {
    constexpr TileLayout in = layout;
    const u32 start = in.offset(row, lane_index() % 4 * 2);
    GEMMLOOM_UNROLL
    for (int i = 0; i < 4 * steps; ++i) {
      const int byte = (slot * S.scale_k + i / 2 * 16) / 2;
      codes_[i] = load<u16>(stage.a + in.step(start, down + i % 2 * 8, byte), site);
    }
    if constexpr (S.a_coding.rebased) {
      GEMMLOOM_UNROLL
      for (int lower = 0; lower < 2; ++lower) drops_[lower] = entry(lower).at[1];
    }
  }

  /// One of wgmma's fragments: the upper and lower rows' first fours, then their second fours.
  /// A selector's top bit asks for the sign of the byte that it picks. So, of two tables of bytes
  /// under 128, one gives zeros; and the one of negative values holds their bytes halved.
  GEMMLOOM_INLINE void widen(int index, u32 (&fragment)[4]) const {
    GEMMLOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 low = codes_[4 * index + i], high = low ^ 0x8888;
      if constexpr (S.a_coding.type == Type::int4) {
        // In E4M3: -8 to -1, and 0 to 7.
        fragment[i] = 2 * pick_bytes(0x6566'6768 + zero_, 0x5c60'6264, low) +
                      pick_bytes(0x4440'3800 + zero_, 0x4e4c'4a48, high);
      } else {
        const u32 drop =
            S.a_coding.rebased
                ? lesser(pick_bytes(drops_[i % 2], 0, 0x4440 + index), deepest) - rebased_bits
                : 0;
        fragment[i] =
            pick_bytes(0x3e3c'3800 - drop * 0x0404'0400, 0x4644'4240 - drop * 0x0404'0404, low) +
            2 * pick_bytes(0x5f5e'5c40 - drop * 0x0202'0200, 0x6362'6160 - drop * 0x0202'0202,
                           high);
      }
    }
  }

  /// Where a block's scale is too far below its run's largest for E5M2, takes that row's run out of
  /// the codes, and adds it to the strip's `totals` by plain arithmetic. It is slow, and rare.
  template <int Count>
  GEMMLOOM_INLINE void rescue(float* totals) {
    if constexpr (S.a_coding.rebased) {
      constexpr u32 tops = 0x8080'8080, to_top = (127 - deepest) * 0x0101'0101;
      const u32 far = ((drops_[0] & ~tops) + to_top) | ((drops_[1] & ~tops) + to_top);
      if (((far | drops_[0] | drops_[1]) & tops) != 0) {
        const bool lost[2] = {loses_values(0), loses_values(1)};
        GEMMLOOM_UNROLL
        for (int i = 0; i < 4 * steps; ++i) codes_[i] = lost[i % 2] ? 0 : codes_[i];
        // The sums go round, since registers have no index.
        GEMMLOOM_NO_UNROLL
        for (int i = 0; i < Count && (lost[0] || lost[1]); ++i) {
          const Coord at = QuadSums::of_register(i);
          float total = totals[0];
          if (at.row == 0 ? lost[0] : lost[1])
            total = add_run(total, at.row / 8, at.column + QuadSums::of_lane(lane_index()).column);
          GEMMLOOM_UNROLL
          for (int j = 0; j < Count; ++j) totals[j] = j + 1 < Count ? totals[j + 1] : total;
        }
      }
      reconverge();
    }
  }

 private:
  GEMMLOOM_INLINE ScaleEntry<S, Side::a> entry(int lower) const {
    return ScaleTable<S, Side::a>(stage_.a, row_).read(down_ + 8 * lower, slot_, site_);
  }
  GEMMLOOM_INLINE u32 drop_at(int lower, int k) const {
    return (lower == 0 ? drops_[0] : drops_[1]) >> k / step * 8 & 0xff;
  }
  GEMMLOOM_INLINE Shared codes_at(int lower, int k) const {
    constexpr TileLayout in = layout;
    return stage_.a + in.offset(row_ + down_ + 8 * lower, (slot_ * S.scale_k + k) / 2);
  }

  /// A block of zeros often has the least scale, and loses nothing.
  GEMMLOOM_INLINE bool loses_values(int lower) const {
    u32 magnitudes = 0;
    GEMMLOOM_NO_UNROLL
    for (int k = 0; k < S.scale_k; k += 8) {
      if (drop_at(lower, k) > deepest) magnitudes |= load<u32>(codes_at(lower, k), site_);
    }
    return (magnitudes & 0x7777'7777) != 0;
  }

  GEMMLOOM_INLINE float add_run(float total, int lower, int column) const {
    constexpr TileLayout in = operand_tile(S, Side::b);
    const float of_column = ScaleTable<S, Side::b>(stage_.a, column).factor(0, slot_, site_);
    const float largest = bits_as<float>(entry(lower).at[0]) * (1 << rebased_bits);
    GEMMLOOM_NO_UNROLL
    for (int block = 0; block < S.scale_k; block += step) {
      float sum = 0;
      GEMMLOOM_NO_UNROLL
      for (int k = block; k < block + step; ++k) {
        const u8 other = load<u8>(stage_.b + in.offset(column, slot_ * S.scale_k + k), site_);
        sum += code_value<Type::e2m1>(load<u8>(codes_at(lower, k), site_) >> k % 2 * 4) *
               code_value<S.multiplied(Side::b)>(other);
      }
      const u32 exponent = (bits_as<u32>(largest) >> 23 & 0xff) - drop_at(lower, block);
      total = fused_multiply_add(sum * of_column, code_value<Type::e8m0>(exponent), total);
    }
    return total;
  }

  Stage stage_;
  u32 row_;
  int down_, slot_;
  Site site_;
  u32 codes_[4 * steps];
  u32 drops_[2] = {};
  // No shared address has its top bit. A plain constant, ptxas moves anew for each permute.
  u32 zero_ = (stage_.a.address + row_) >> 31;
};

}  // namespace gemmloom::detail
