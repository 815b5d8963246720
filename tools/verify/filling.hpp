// How verification makes one element. The GPUs' compilers take this text too.
#pragma once

#include "verify/formats.hpp"

namespace gemmloom::tools::plain {

enum class Data {
  integers,
  signs,  // 1 or -1
  normal,
  powers,   // 1/4, 1/2, 1 or 2, and never a neighbour's
  scales,   // from 0.7 to 1; for e8m0, 1/2 or 1
  indices,  // whole numbers from 0, below the spread
  poison
};

/// Normal data is clipped here, which bounds every product.
constexpr float largest_normal = 4;

/// Each element is `centre` + `spread` times a draw of `data`. Nibbles must pair up along rows.
struct Filling {
  Matrix matrix;
  Data data;
  Word seed;
  double spread = 1, centre = 0;
};

/// One of -3, -2, -1, 1, 2, 3. No product is 0, and sums stay near 5 sqrt(K): exact in f32, and so
/// small that what one K tile adds outlasts rounding to bf16.
inline double small_integer(Word random) {
  const auto magnitude = static_cast<double>(1 + static_cast<unsigned>(random >> 32) % 3);
  return (random & 1) != 0 ? magnitude : -magnitude;
}

/// Box-Muller. The last factor fills the low bits of an f64.
inline double normal(Word random) {
  const float uniform = static_cast<float>((random >> 40) + 1) * 0x1p-24F;
  const float angle = static_cast<float>(random & 0xffffff) * (0x1p-24F * 6.2831853F);
  const float value = sqrtf(-2 * logf(uniform)) * cosf(angle);
  return fminf(fmaxf(value, -largest_normal), largest_normal) * 0.9999999876543211;
}

/// It depends on the address alone, so elements that overlap agree; but powers also follow the
/// colour of a chessboard's square.
inline double draw(const Filling& filling, Index offset, Index colour) {
  const Word random = scramble(scramble(filling.seed) + offset * 0x9e3779b97f4a7c15);
  const double uniform = static_cast<double>(random >> 11) * 0x1p-53;
  const bool heads = (random & 1) != 0;
  double value = 0;
  if (filling.data == Data::integers) {
    value = small_integer(random);
  } else if (filling.data == Data::signs) {
    value = heads ? 1 : -1;
  } else if (filling.data == Data::normal) {
    value = normal(random);
  } else if (filling.data == Data::powers) {
    value = (heads ? 1 : 0.25) * (colour != 0 ? 2 : 1);
  } else if (filling.data == Data::scales) {
    value = filling.matrix.format != Format::e8m0 ? 0.7 + 0.3 * uniform : heads ? 1 : 0.5;
  } else {
    value = uniform;
  }
  return filling.centre + filling.spread * value;
}

/// Sets the `index`th element, counting along rows.
inline void fill_element(const Filling& filling, Index index) {
  const Matrix& matrix = filling.matrix;
  const Index line = index / matrix.columns;
  const Index row = line % matrix.rows;
  const Index column = index % matrix.columns;
  const Index offset = matrix.offset(line / matrix.rows, row, column);
  if (filling.data == Data::poison) return matrix.store_poison(offset);
  const bool pairs = is_nibble(matrix.format);
  if (pairs && column % 2 != 0) return;  // the byte's first element sets both
  matrix.store(offset, draw(filling, offset, (row + column) % 2));
  if (pairs && column + 1 < matrix.columns) matrix.store(offset + 1, draw(filling, offset + 1, 0));
}

}  // namespace gemmloom::tools::plain
