// Single elements of a matrix in global memory, with any strides. They are zero past its edges.
#pragma once

#include "gemmloom/kernel/arch/codes.hpp"
#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

/// The value of a quantised matrix's element: with its zero point, and its scale if that is
/// `decoded`. The view's columns are units of memory.
template <Coding From>
GEMMLOOM_INLINE float decode_element(const MatrixView& codes, const ScaleParams& scales, int group,
                                     Coord at) {
  constexpr int per_unit = elements_per_unit(From.type);
  const u32 unit = load<u8>(codes.at(group, at.row, at.column / per_unit));
  float value = code_value<From.type>(unit >> at.column % per_unit * bits_of(From.type));
  if constexpr (!From.zero_points && default_zero(From.type) != 0) value -= default_zero(From.type);
  if constexpr (From.zero_points || From.scaling == Scaling::decoded) {
    Coord block{scales.row_block(at.row), scales.k_block(at.column)};
    if constexpr (From.indexed) {
      const int index = load<int>(scales.group_index + i64{at.column} * i64{sizeof(int)});
      block.column = lesser(greater(index, 0), scales.groups - 1);
    }
    if constexpr (From.zero_points) {
      value -=
          code_value<Type::int8>(load<u8>(scales.zero_points.at(group, block.row, block.column)));
    }
    if constexpr (From.scaling == Scaling::decoded) {
      value *= scale_value<From.scale_type>(
          load<Stored<From.scale_type>>(scales.values.at(group, block.row, block.column)));
    }
  }
  return value;
}

/// What a copy reads, from `first` on in one of the matrix's halves. If `From` is coded, it is
/// decoded to `To`.
template <Type To, Coding From>
struct CopiedElements {
  const PackParams& params;
  int group, half;
  Coord first;

  template <class T>
  GEMMLOOM_INLINE T read(Coord offset) const {
    const Coord at = first + offset;
    if (at.row >= params.halves.rows || at.column >= params.columns) return T{};
    const int row = params.halves.row_of(half, at.row);
    if constexpr (From.coded) {
      return narrow<To>(decode_element<From>(params.from, params.scales, group, {row, at.column}));
    } else {
      return load<T>(params.from.at(group, row, at.column));
    }
  }
};

}  // namespace gemmloom::detail
