// Kernels that copy an operand into a form that the GEMM kernel can read.
#pragma once

#include "gemmloom/kernel/block/fragment.hpp"
#include "gemmloom/kernel/block/lane_order.hpp"
#include "gemmloom/kernel/operand/elements.hpp"

namespace gemmloom::detail {

/// Each lane writes one piece of the copy at a time: a vector of a row or, if `S` is preshuffled, a
/// fragment. The copy is `S`'s side b, of which only the type, the order and the instruction
/// matter. If `From` is coded, the copy holds its values.
template <Spec S, Coding From>
struct Pack : Helper<PackParams> {
  GEMMLOOM_INLINE static void run(const Params& params) {
    constexpr u32 rows_per_line = S.preshuffled ? S.mma_rows : 1;
    const u64 per_line = u64{rows_per_line} * params.padded_columns * sizeof(Unit) / piece_bytes();
    const u32 lines = params.padded_rows / rows_per_line;
    const u64 all_lines = u64{lines} * params.batch;
    // Where the source's columns are contiguous, a wave takes two pieces from each of 16 lines.
    const u32 together = !S.preshuffled && params.from.row_stride == sizeof(Unit) ? 4 : 0;
    const u64 per_band = per_line << together;
    const u64 places = per_band * ceil_div(all_lines, u64{1} << together);
    wait_for_earlier_grids();
    let_next_grid_start();
    const u64 step = static_cast<u64>(workgroup_count()) * threads;
    for (u64 i = static_cast<u64>(workgroup_index()) * threads + thread_index(); i < places;
         i += step) {
      const u64 band = i / per_band, in_band = i - band * per_band;
      const u64 piece = in_band >> together;
      const u64 line = (band << together) + (in_band - (piece << together));
      if (line >= all_lines) continue;
      const u64 group = params.batch == 1 ? 0 : line / lines;
      const int row = static_cast<int>((line - group * lines) * rows_per_line);
      const int half = row < params.padded_half_rows ? 0 : 1;
      copy_piece(params.to + static_cast<i64>((line * per_line + piece) * piece_bytes()),
                 {params, static_cast<int>(group), half, {row - half * params.padded_half_rows, 0}},
                 piece);
    }
  }

 private:
  static constexpr Type type = S.stored(Side::b);
  using Unit = Stored<type>;
  using Source = CopiedElements<type, From>;
  static constexpr int per_vector = vector_bytes / sizeof(Unit);

  static constexpr int piece_bytes() {
    if constexpr (S.preshuffled) return sizeof(typename StoredFragment<S, Side::b>::Words);
    return vector_bytes;
  }

  /// `line` starts at the line's first element.
  GEMMLOOM_INLINE static void copy_piece(Global to, Source line, u64 piece) {
    if constexpr (S.preshuffled) {
      using Fragment = StoredFragment<S, Side::b>;
      line.first = line.first + Fragment::corner(0, static_cast<int>(piece / wave_lanes)) +
                   Fragment::of_lane(lane_index());
      const auto fragment = Fragment::template gather<false>(line);
      if constexpr (piece_bytes() <= vector_bytes) {
        store(to, fragment);
      } else {
        store(to, fragment.at[0]);
        store(to + vector_bytes, fragment.at[1]);
      }
    } else {
      Vector<Unit> run;
      GEMMLOOM_UNROLL
      for (int j = 0; j < per_vector; ++j)
        run.at[j] = unit_at(line, static_cast<int>(piece) * per_vector + j);
      store(to, run);
    }
  }

  GEMMLOOM_INLINE static Unit unit_at(const Source& line, int place) {
    if constexpr (S.lane_order) {
      constexpr int per_unit = elements_per_unit(type);
      constexpr int bits = bits_of(type);
      u32 unit = 0;
      GEMMLOOM_UNROLL
      for (int i = 0; i < per_unit; ++i) {
        const int k = LaneOrder{bits}.k_at(place * per_unit + i);
        const u32 code = line.template read<Unit>({0, k / per_unit}) >> k % per_unit * bits;
        unit |= code % (1U << bits) << i * bits;
      }
      return static_cast<Unit>(unit);
    } else {
      return line.template read<Unit>({0, place});
    }
  }
};

}  // namespace gemmloom::detail
