// What scales mean, for the reference. The GPUs' compilers take this text too.
#pragma once

#include "verify/formats.hpp"

namespace gemmloom::tools::plain {

/// The scales of a matrix of rows x K. Start from Scaling{}, which is none.
struct Scaling {
  Matrix values, zero_points, group_index, outer;
  Index block_rows, block_k;  // 0 is the whole side
  Index row_offset, k_offset;
  /// Whether a value is rounded to f32 and then to `rounded_to`.
  bool rounds;
  Format rounded_to;

  [[nodiscard]] Index row_block(Index row) const {
    return block_rows == 0 ? 0 : (row + row_offset) / block_rows;
  }
  [[nodiscard]] Index k_block(Index k) const {
    if (!group_index.present()) return block_k == 0 ? 0 : (k + k_offset) / block_k;
    const auto last = static_cast<double>(values.columns - 1);
    return static_cast<Index>(held_within(group_index.load(k), 0, last));
  }
};

/// One value of a matrix of rows x K, which need not hold codes.
inline double value_of(const Matrix& codes, const Scaling& scaling, Index matrix, Index row,
                       Index k) {
  const double code = codes.load(matrix, row, k);
  double zero_point = codes.format == Format::int4 ? 8 : 0;
  if (!scaling.values.present()) return code - zero_point;
  const Index i = scaling.row_block(row);
  const Index j = scaling.k_block(k);
  if (scaling.zero_points.present()) zero_point = scaling.zero_points.load(matrix, i, j);
  const double value = (code - zero_point) * scaling.values.load(matrix, i, j);
  const double outer = scaling.outer.present() ? scaling.outer.load(matrix, row, 0) : 1;
  return outer *
         (scaling.rounds ? round_to(scaling.rounded_to, round_to(Format::f32, value)) : value);
}

/// In the order of gemmloom::ScaleRule.
enum class Rule { ratio, round_up, ocp, given };

/// The scale of a block whose largest magnitude is `x`. It never falls as `x` rises, and is never
/// 0 or infinite.
GEMMLOOM_CALLED double scale_for(Rule rule, Format codes, Format scale, double x) {
  const double largest = floating_of(codes).largest;
  const bool half = scale == Format::f16;
  const double least = half ? 0x1p-24 : 0x1p-127;
  if (rule == Rule::ratio) {
    const double ratio = round_to(Format::f32, x / largest);
    return round_to(scale, held_within(ratio, least, floating_of(scale).largest));
  }
  x = held_within(x, 0x1p-200, 0x1p200);
  double power = scalbn(1.0, ilogb(x) - ilogb(largest));
  if (rule == Rule::round_up && power * largest < x) power *= 2;
  return held_within(power, least, half ? 0x1p15 : 0x1p127);
}

}  // namespace gemmloom::tools::plain
