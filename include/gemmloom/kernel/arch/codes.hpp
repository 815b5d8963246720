// The values of narrow codes: one as a float, or a pair as two 16-bit floats. All are exact.
#pragma once

#include "gemmloom/kernel/arch/convert.hpp"

namespace gemmloom::detail {

constexpr u32 nan_bits = 0x7fc0'0000;

/// What an integer code loses when it has no zero point.
constexpr int default_zero(Type type) { return type == Type::int4 ? 8 : 0; }

/// Whether one instruction widens a pair of these codes to f16.
constexpr bool widens_in_hardware(Type type) {
  return GEMMLOOM_PTX && this_target != Target::sm_80 && is_fp8(type) && !is_fnuz(type);
}

/// Two neighbouring FP8 codes as two f16s.
template <Type T>
GEMMLOOM_INLINE u32 widen_fp8_pair([[maybe_unused]] u16 codes) {
  static_assert(widens_in_hardware(T));
  u32 pair = 0;
#if GEMMLOOM_PTX
  if constexpr (T == Type::e4m3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pair) : "h"(codes));
  }
#endif
  return pair;
}

/// The value of the code in the low bits, before any zero point.
template <Type T>
GEMMLOOM_INLINE float code_value(u32 bits) {
  const u32 code = bits & ((1U << bits_of(T)) - 1);
  if constexpr (T == Type::int4) {
    return static_cast<float>(code);
  } else if constexpr (T == Type::int8) {
    return static_cast<float>(static_cast<signed char>(code));
  } else if constexpr (T == Type::e8m0) {
    return bits_as<float>(code == 255 ? nan_bits : code == 0 ? 1U << 22 : code << 23);
  } else if constexpr (T == Type::e5m2) {
    return widen_f16(static_cast<u16>(code << 8));
  } else if constexpr (T == Type::e2m1) {
    // Set in an f16, the fields keep their meaning but for the exponent's bias.
    return widen_f16(static_cast<u16>((code & 8) << 12 | (code & 7) << 9)) * 0x1p14F;
  } else {
    const bool nan = is_fnuz(T) ? code == 0x80 : (code & 0x7f) == 0x7f;
    // Here the fields go in a float, as E5M2's largest exponent would be an f16's infinity.
    constexpr int mantissa_bits = T == Type::e5m2_fnuz ? 2 : 3;
    constexpr float rebias = T == Type::e4m3        ? 0x1p120F
                             : T == Type::e4m3_fnuz ? 0x1p119F
                                                    : 0x1p111F;
    const u32 fields = (code & 0x80) << 24 | (code & 0x7f) << (23 - mantissa_bits);
    return bits_as<float>(nan ? nan_bits : fields) * rebias;
  }
}

/// A scale, which may be of a float type or e8m0.
template <Type T>
GEMMLOOM_INLINE auto scale_value(Stored<T> scale) {
  if constexpr (is_code(T)) {
    return code_value<T>(scale);
  } else {
    return widen<T>(scale);
  }
}

/// The same 16 bits in both halves.
constexpr u32 twice(u32 half) { return half * 0x1'0001; }

/// Its low or its high 16 bits in both halves.
GEMMLOOM_INLINE u32 repeat_half(u32 pair, int high) {
  const auto half = static_cast<u16>(pair >> 16 * high);
#if GEMMLOOM_PTX
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half));
  return pair;
#else
  return twice(half);
#endif
}

/// a b + c on two 16-bit floats at once, with one rounding.
template <Type T>
GEMMLOOM_INLINE u32 multiply_add_pair(u32 a, u32 b, u32 c) {
#if GEMMLOOM_PTX
  u32 d;
  if constexpr (T == Type::bf16) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  }
  return d;
#else
  // Callers only multiply, or add small integers: either is exact in a float.
  const auto half = [&](int shift) {
    return widen<T>(static_cast<u16>(a >> shift)) * widen<T>(static_cast<u16>(b >> shift)) +
           widen<T>(static_cast<u16>(c >> shift));
  };
  return narrow_pair<T>(half(0), half(16));
#endif
}

/// (bits & mask) | set. Left to itself, ptxas takes two instructions for two constants.
GEMMLOOM_INLINE u32 mask_and_set(u32 bits, u32 mask, u32 set) {
#if GEMMLOOM_PTX
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
  return bits;
#else
  return (bits & mask) | set;
#endif
}

}  // namespace gemmloom::detail
