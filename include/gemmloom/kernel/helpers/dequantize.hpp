// The kernel that writes the values of a quantised matrix.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "gemmloom/kernel/operand/elements.hpp"

namespace gemmloom::detail {

template <Coding From, Type To>
struct Dequantize : Helper<DequantizeParams> {
  /// Each workgroup takes a stretch of one line at a time, so lanes divide only once for each.
  GEMMLOOM_INLINE static void run(const Params& params) {
    const int lines = params.down ? params.size.column : params.size.row;
    const int length = params.down ? params.size.row : params.size.column;
    const u64 per_line = ceil_div(length, dequantized_stretch);
    wait_for_earlier_grids();
    let_next_grid_start();
    GEMMLOOM_NO_UNROLL
    for (u64 i = workgroup_index(); i < per_line * lines * params.batch; i += workgroup_count()) {
      const int group = static_cast<int>(i / per_line / lines);
      const int line = static_cast<int>(i / per_line % lines);
      const int first = static_cast<int>(i % per_line) * dequantized_stretch;
      const int end = lesser(first + dequantized_stretch, length);
      GEMMLOOM_UNROLL_4
      for (int along = first + static_cast<int>(thread_index()); along < end; along += threads) {
        const Coord at = params.down ? Coord{along, line} : Coord{line, along};
        float value = decode_element<From>(params.codes, params.scales, group, at);
        if constexpr (From.nested) value *= load<float>(params.outer.at(group, at.row, 0));
        store(params.values.at(group, at.row, at.column), narrow<To>(value));
      }
    }
  }
};

}  // namespace gemmloom::detail
