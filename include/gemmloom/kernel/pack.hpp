// Kernels that copy an operand into a form that the GEMM kernel can read.
#pragma once

#include "gemmloom/kernel/operand/direct.hpp"

namespace gemmloom::detail {

/// Each lane writes one vector of the copy at a time: a run of a row or, with `Shuffle`, a
/// fragment.
template <Type Input, bool Shuffle>
struct Pack {
  using Params = PackParams;
  static constexpr int threads = helper_threads;
  static constexpr int shared_bytes = 0;

  GEMMLOOM_INLINE static void run(const Params& params) {
    constexpr int per_vector = vector_bytes / bytes_of(Input);
    constexpr u32 rows_per_line = Shuffle ? fragment_rows : 1;
    const u64 per_line = static_cast<u64>(params.padded_columns / per_vector) * rows_per_line;
    const u32 lines = params.padded_rows / rows_per_line;
    const u64 vectors = per_line * lines * params.batch;
    wait_for_earlier_grids();
    let_next_grid_start();
    const u64 step = static_cast<u64>(workgroup_count()) * threads;
    for (u64 i = static_cast<u64>(workgroup_index()) * threads + thread_index(); i < vectors;
         i += step) {
      const u64 line = i / per_line;
      const u64 along = i - line * per_line;
      const u64 group = params.batch == 1 ? 0 : line / lines;
      Coord first{static_cast<int>((line - group * lines) * rows_per_line), 0};
      if constexpr (Shuffle) {
        using Instruction = WaveInstruction<Input>;
        first.column = static_cast<int>(along / wave_lanes) * Instruction::k;
        first = first + Instruction::of_lane(Side::b, lane_index());
      } else {
        first.column = static_cast<int>(along) * per_vector;
      }
      const GlobalWords words{params.from,
                              params.from.at(static_cast<i64>(group), first.row, first.column),
                              {0, 0},
                              {params.rows - first.row, params.columns - first.column},
                              Site::here()};
      const Global to = params.to + static_cast<i64>(i * vector_bytes);
      if constexpr (Shuffle) {
        store(to, gather_fragment<Input, Side::b, false>(words));
      } else {
        Vector<Stored<Input>> run;
        GEMMLOOM_UNROLL
        for (int j = 0; j < per_vector; ++j) run.at[j] = words.read<Stored<Input>>({0, j});
        store(to, run);
      }
    }
  }
};

}  // namespace gemmloom::detail
