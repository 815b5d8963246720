// Matrices of small integers, whose products are exact in every type.
#pragma once

#include <bit>

#include "gemmloom/kernel/core/numbers.hpp"

namespace gemmloom::test {

inline float a_at(int row, int k) {
  return static_cast<float>((row * 37 + k * k * 11 + row * k) % 17 - 8);
}
inline float b_at(int row, int k) {
  return static_cast<float>((row * row * 5 + k * 29 + row * k) % 13 - 6);
}

inline float product_at(int row, int column, int depth) {
  float sum = 0;
  for (int k = 0; k < depth; ++k) sum += a_at(row, k) * b_at(column, k);
  return sum;
}

/// The bits of a small integer.
inline detail::u32 bits_of(detail::Type type, float value) {
  using detail::Type;
  const auto bits = std::bit_cast<detail::u32>(value);
  if (type == Type::bf16) return bits >> 16;
  if (type == Type::tf32) return bits;
  return value == 0 ? 0 : (bits >> 16 & 0x8000) | ((bits & 0x7fff'ffff) - (112 << 23)) >> 13;
}

}  // namespace gemmloom::test
