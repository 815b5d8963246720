// The kernel that writes a matrix's codes. Each lane reads one piece, once. If the lanes of one
// workgroup hold a whole block they find its scale too; else it is given, or measure.hpp's.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "gemmloom/kernel/epilogue/scale_rule.hpp"

namespace gemmloom::detail {

template <QuantizeSpec Q>
class Quantize {
  using Element = Stored<Q.input>;
  static constexpr int rows = Q.piece().row, columns = Q.piece().column;
  static constexpr int scale_count = Q.scale_by_row ? rows : 1;
  using Values = float[rows][columns];

  /// A lane's place in its workgroup, in pieces.
  static constexpr Coord slot_of(u32 thread) {
    constexpr u32 line = Q.lanes_on_a_line(), across = Q.lanes().column;
    return {static_cast<int>(thread % line + thread / (line * across) * line),
            static_cast<int>(thread / line % across)};
  }
  /// The bits of a thread's index in which the lanes of one team differ.
  static constexpr u32 find_team_bits() {
    u32 bits = 0;
    for (u32 bit = 1; bit < Q.lanes().row * Q.lanes().column; bit *= 2) {
      if (slot_of(bit).row < Q.team_rows && slot_of(bit).column < Q.team_columns) bits |= bit;
    }
    return bits;
  }
  static constexpr u32 team_bits = find_team_bits();
  static constexpr u32 wave_bits = team_bits / wave_lanes * wave_lanes;

 public:
  using Params = QuantizeParams;
  static constexpr int threads = Q.lanes().row * Q.lanes().column;
  static constexpr int shared_bytes = wave_bits == 0 ? 0 : threads * scale_count * sizeof(u32);

  GEMMLOOM_INLINE static void run(const Params& params) {
    wait_for_earlier_grids();
    let_next_grid_start();
    GEMMLOOM_NO_UNROLL
    for (u32 tile = workgroup_index(); tile < params.tiles; tile += workgroup_count()) {
      convert(params, place_in(params, tile));
    }
  }

 private:
  struct Place {
    int group;
    Coord team, first;
    Coord left;  // from `first` to the end of the team's span, or of the matrix
  };

  GEMMLOOM_INLINE static Place place_in(const Params& params, u32 tile) {
    const u32 band = tile / params.tiles_across;
    const u32 row = band % params.tiles_down * Q.lanes().row + slot_of(thread_index()).row;
    const u32 column =
        tile % params.tiles_across * Q.lanes().column + slot_of(thread_index()).column;
    const Coord team{static_cast<int>(row / Q.team_rows),
                     static_cast<int>(column / Q.team_columns)};
    const Coord within{static_cast<int>(row % Q.team_rows * rows),
                       static_cast<int>(column % Q.team_columns * columns)};
    const Coord span = params.team_span;
    const Coord first = Coord{team.row * span.row, team.column * span.column} + within;
    return {static_cast<int>(band / params.tiles_down),
            team,
            first,
            {lesser(span.row - within.row, params.size.row - first.row),
             lesser(span.column - within.column, params.size.column - first.column)}};
  }

  GEMMLOOM_INLINE static void convert(const Params& params, const Place& place) {
    Values values;
    read(params, place, values);
    if constexpr (finds_scales(Q.rule)) divide_by_own(params, place, values);
    if (place.left.row <= 0 || place.left.column <= 0) return;
    if constexpr (Q.rule == ScaleRule::given) divide_by_given(params, place, values);
    GEMMLOOM_UNROLL
    for (int row = 0; row < rows; ++row) {
      if (row < place.left.row) write(params, place, row, values[row]);
    }
  }

  /// What lies past an edge is zero.
  GEMMLOOM_INLINE static void read(const Params& params, const Place& place, Values& values) {
    const MatrixView& x = params.x;
    const Global first = x.at(place.group, place.first.row, place.first.column);
    if (params.x_vectors && place.left.row >= rows && place.left.column >= columns) {
      constexpr int per_vector = vector_bytes / sizeof(Element);
      constexpr int length = Q.transposes ? rows : columns;
      GEMMLOOM_UNROLL
      for (int i = 0; i < rows * columns; i += per_vector) {
        const int line = i / length, along = i % length;
        const auto words =
            load<Vector<u32>>(first + (line * x.column_stride + along * bytes_of(Q.input)));
        const auto vector = bits_as<Vector<Element>>(words);
        GEMMLOOM_UNROLL
        for (int j = 0; j < per_vector; ++j) {
          (Q.transposes ? values[along + j][line] : values[line][along + j]) =
              widen<Q.input>(vector.at[j]);
        }
      }
      return;
    }
    GEMMLOOM_UNROLL
    for (int i = 0; i < rows * columns; ++i) {
      const Coord at{i / columns, i % columns};
      values[at.row][at.column] = widen<Q.input>(
          load_if<Element>(at.row < place.left.row && at.column < place.left.column,
                           first + (at.row * x.row_stride + at.column * x.column_stride)));
    }
  }

  GEMMLOOM_INLINE static void divide_by_own(const Params& params, const Place& place,
                                            Values& values) {
    constexpr int per_scale = rows * columns / scale_count;
    u32 largest[scale_count] = {};
    GEMMLOOM_UNROLL
    for (int i = 0; i < rows * columns; ++i) {
      u32& so_far = largest[i / per_scale];
      so_far = larger_magnitude(so_far, values[i / columns][i % columns]);
    }
    share(largest);
    const bool leads = (thread_index() & team_bits) == 0 && place.left.column > 0;
    GEMMLOOM_UNROLL
    for (int s = 0; s < scale_count; ++s) {
      const auto scale = find_scale<Q.rule, Q.code, Q.scale_type>(largest[s]);
      const int block_row = place.team.row * scale_count + s;
      if (leads && s < place.left.row)
        store(params.scales.values.at(place.group, block_row, place.team.column), scale);
      const Divisor<Q.rule> divide(scale_value<Q.scale_type>(scale));
      GEMMLOOM_UNROLL
      for (int i = s * per_scale; i < (s + 1) * per_scale; ++i) {
        values[i / columns][i % columns] = divide(values[i / columns][i % columns]);
      }
    }
  }

  /// Gives each lane the largest of its team's.
  GEMMLOOM_INLINE static void share(u32 (&largest)[scale_count]) {
    GEMMLOOM_UNROLL
    for (u32& mine : largest) {
      GEMMLOOM_UNROLL
      for (u32 bit = 1; bit < wave_lanes; bit *= 2) {
        if ((team_bits & bit) != 0) mine = greater(mine, wave_exchange(mine, bit));
      }
    }
    if constexpr (wave_bits != 0) {
      const auto cell = [](u32 thread, u32 s) {
        return shared_memory() + (s * threads + thread) * u32{sizeof(u32)};
      };
      GEMMLOOM_UNROLL
      for (int s = 0; s < scale_count; ++s) store(cell(thread_index(), s), largest[s]);
      block_sync();
      GEMMLOOM_UNROLL
      for (u32 other = wave_lanes; other < threads; other += wave_lanes) {
        if ((other & ~wave_bits) != 0) continue;
        GEMMLOOM_UNROLL
        for (int s = 0; s < scale_count; ++s)
          largest[s] = greater(largest[s], load<u32>(cell(thread_index() ^ other, s)));
      }
      block_sync();  // before the next tile's stores
    }
  }

  GEMMLOOM_INLINE static void divide_by_given(const Params& params, const Place& place,
                                              Values& values) {
    constexpr int sharing_rows = Q.scale_by_row ? 1 : rows;
    constexpr int sharing_columns = Q.scale_by_column ? 1 : columns;
    GEMMLOOM_UNROLL
    for (int row = 0; row < rows; row += sharing_rows) {
      GEMMLOOM_UNROLL
      for (int column = 0; column < columns; column += sharing_columns) {
        const Coord at{lesser(row, place.left.row - 1), lesser(column, place.left.column - 1)};
        const Divisor<Q.rule> divide(scale_value<Q.scale_type>(
            load<Stored<Q.scale_type>>(params.scales.of(place.group, place.first + at))));
        GEMMLOOM_UNROLL
        for (int i = 0; i < sharing_rows * sharing_columns; ++i) {
          float& value = values[row + i / sharing_columns][column + i % sharing_columns];
          value = divide(value);
        }
      }
    }
  }

  GEMMLOOM_INLINE static void write(const Params& params, const Place& place, int row,
                                    const float* values) {
    constexpr int per_unit = elements_per_unit(Q.code);
    const auto words = encode_run<Q.code, columns>(values);
    const Global first =
        params.codes.at(place.group, place.first.row + row, place.first.column / per_unit);
    if (params.code_vectors && place.left.column >= columns) return store(first, words);
    GEMMLOOM_UNROLL
    for (int unit = 0; unit < columns / per_unit; ++unit) {
      // Not a break, with which clang keeps the loop, and the words in memory.
      if (unit * per_unit < place.left.column) {
        store(first + unit * params.codes.column_stride,
              static_cast<u8>(words.at[unit / 4] >> unit % 4 * 8));
      }
    }
  }
};

}  // namespace gemmloom::detail
