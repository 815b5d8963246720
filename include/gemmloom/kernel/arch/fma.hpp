// Fused multiply-adds: alone, and as a matrix instruction of 16 x 16 x 16 bytes for 32 lanes.
#pragma once

#include "gemmloom/kernel/arch/target.hpp"
#include "gemmloom/kernel/core/tile.hpp"

namespace gemmloom::detail {

/// Of a sum of two products, a compiler may fuse either, and differently in each kernel.
template <class T>
GEMMLOOM_INLINE T fused_multiply_add(T a, T b, T c) {
#if GEMMLOOM_PTX
  return fma(a, b, c);
#else
  if constexpr (sizeof(T) == 8) {
    return __builtin_fma(a, b, c);
  } else {
    return __builtin_fmaf(a, b, c);
  }
#endif
}

// These two are never fused with a neighbour. AMD's compiler fuses only within one expression.
template <class T>
GEMMLOOM_INLINE T unfused_multiply(T a, T b) {
#if GEMMLOOM_PTX
  return sizeof(T) == 8 ? static_cast<T>(__dmul_rn(a, b)) : __fmul_rn(a, b);
#else
  return a * b;
#endif
}
GEMMLOOM_INLINE float unfused_add(float a, float b) {
#if GEMMLOOM_PTX
  return __fadd_rn(a, b);
#else
  return a + b;
#endif
}

/// Each lane reads the rows of both sides that meet in its own sums, so lanes exchange nothing.
template <class T>
struct Fma {
  struct Sums {
    static constexpr int strip_rows = 16;
    /// Lanes one apart share a's rows and lanes two apart share b's, which lets shared memory
    /// serve a wave's vector loads in two passes, not four.
    static constexpr Coord of_lane(u32 lane) {
      return {static_cast<int>(lane / 8 * 4 + lane / 2 % 2 * 2),
              static_cast<int>(lane / 4 % 2 * 4 + lane % 2 * 2)};
    }
    static constexpr Coord of_register(int i) { return {i / 2 % 2, i / 4 * 8 + i % 2}; }
    static constexpr bool has_fast_store(const Spec& /*spec*/) { return false; }
  };
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = vector_bytes / sizeof(T);

  using Word = Vector<T>;
  static constexpr int words(Side side) { return side == Side::a ? 2 : 4; }
  template <Side FragmentSide>
  struct Fragment {
    Word at[words(FragmentSide)];
  };

  static constexpr Coord of_lane(Side side, u32 lane) {
    return {side == Side::a ? Sums::of_lane(lane).row : Sums::of_lane(lane).column, 0};
  }
  /// Rows come in pairs, which are read at once where K is not contiguous.
  static constexpr Coord of_word(Side /*side*/, int word) { return {word / 2 * 8 + word % 2, 0}; }
  static constexpr bool has_fast_read(Major /*major*/) { return false; }
  GEMMLOOM_INLINE static Word decode(Word word) { return word; }

  GEMMLOOM_INLINE static void multiply(T* d, const Fragment<Side::a>& a, const Fragment<Side::b>& b,
                                       Site /*site*/) {
    GEMMLOOM_UNROLL
    for (int step = 0; step < k; ++step) {
      GEMMLOOM_UNROLL
      for (int i = 0; i < 8; ++i)
        d[i] += a.at[i / 2 % 2].at[step] * b.at[i / 4 * 2 + i % 2].at[step];
    }
  }
};

}  // namespace gemmloom::detail
