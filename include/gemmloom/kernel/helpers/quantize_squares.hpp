// Quantises a matrix to FP8 along its rows, down its columns, or both ways from one reading. A
// workgroup takes a square, and each lane holds 8x8 of it.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "gemmloom/kernel/epilogue/scale_rule.hpp"

namespace gemmloom::detail {

template <SquaresSpec Q>
class QuantizeSquares {
  using Element = Stored<Q.input>;
  using Divide = Divisor<ScaleRule::ratio>;
  static constexpr int side = 8, lanes = square_side / side;
  static constexpr int vectors = side * sizeof(Element) / vector_bytes;  // of a lane's row
  /// Shared memory has a magnitude for each line from each lane along it, and then the lines'
  /// divisors. The square's rows come first, and then its columns.
  static constexpr u32 lines = 2 * square_side, pitch = 4 * lines + vector_bytes;
  static constexpr u32 divisors_start = lanes * pitch;
  struct Cell {
    Divide divide;
    float unused = 0;
  };

 public:
  using Params = SquaresParams;
  static constexpr int threads = lanes * lanes;
  static constexpr int residents = !Q.reads_vectors ? 1
                                   : vectors == 1   ? 3
                                                    : 2;  // some load while others convert
  static constexpr int shared_bytes = divisors_start + lines * sizeof(Cell);

  GEMMLOOM_INLINE static void run(const Params& params) {
    wait_for_earlier_grids();
    let_next_grid_start();
    GEMMLOOM_NO_UNROLL
    for (u32 square = workgroup_index(); square < params.squares; square += workgroup_count()) {
      const u32 band = params.squares_across.quotient(square);
      QuantizeSquares{params,
                      static_cast<int>(params.squares_down.quotient(band)),
                      {static_cast<int>(params.squares_down.remainder(band)),
                       static_cast<int>(params.squares_across.remainder(square))}}
          .convert();
    }
  }

 private:
  GEMMLOOM_INLINE QuantizeSquares(const Params& params, int group, Coord square)
      : params_(params), group_(group), square_(square) {}

  GEMMLOOM_INLINE void convert() {
    read();
    if constexpr (Q.one_scale) {
      const Divide divide = measure_square();
      write([&](u32 /*line*/) { return divide; });
      block_sync();  // before the next square's magnitudes
    } else {
      measure_lines();
      write([&](u32 line) { return bits_as<Cell>(load<Vector<u32>>(divisor_of(line))).divide; });
    }
  }

  /// Sixteen lanes form a square, so that their stores fill sectors either way.
  GEMMLOOM_INLINE static Coord slot() {
    const u32 thread = thread_index();
    return {static_cast<int>(thread / 4 % 4 + thread / 64 * 4),
            static_cast<int>(thread % 4 + thread / 16 % 4 * 4)};
  }
  GEMMLOOM_INLINE Coord first() const {
    return {square_.row * square_side + slot().row * side,
            square_.column * square_side + slot().column * side};
  }
  /// `x_rows` or more if there is none.
  GEMMLOOM_INLINE u32 source_of(int row) const {
    const bool picks = params_.picks.address != 0, inside = row < params_.size.row;
    const u32 picked = load_if<u32>(picks && inside, params_.picks + i64{row} * 4);
    return !inside ? ~0U : picks ? picked : row;
  }
  GEMMLOOM_INLINE Shared divisor_of(u32 line) const {
    return shared_ + (divisors_start + (line ^ line / side % side) * u32{sizeof(Cell)});
  }
  GEMMLOOM_INLINE float value(int row, int column) const {
    return widen<Q.input>(bits_as<Vector<Element>>(held_[row][column * vectors / side])
                              .at[column % (side / vectors)]);
  }

  /// What lies past an edge is zero.
  GEMMLOOM_INLINE void read() {
    const int left = params_.size.column - first().column;
    GEMMLOOM_UNROLL
    for (int row = 0; row < side; ++row) sources_[row] = source_of(first().row + row);
    GEMMLOOM_UNROLL
    for (int i = 0; i < side * vectors; ++i) {
      const int row = i / vectors, column = i % vectors * side / vectors;
      const Global from = params_.x.at(group_, sources_[row], first().column + column);
      const int count = sources_[row] < params_.x_rows ? left - column : 0;
      held_[row][i % vectors] =
          Q.reads_vectors ? load_if<Vector<u32>>(count > 0, from) : read_elements(from, count);
    }
  }
  GEMMLOOM_INLINE Vector<u32> read_elements(Global from, int count) const {
    Vector<Element> elements;
    GEMMLOOM_UNROLL
    for (int i = 0; i < side / vectors; ++i)
      elements.at[i] = load_if<Element>(i < count, from + i * params_.x.column_stride);
    return bits_as<Vector<u32>>(elements);
  }

  GEMMLOOM_INLINE static float scale_of(u32 largest) {
    return find_scale<ScaleRule::ratio, Q.code, Type::f32>(largest);
  }

  GEMMLOOM_INLINE Divide measure_square() const {
    u32 largest = 0;
    GEMMLOOM_UNROLL
    for (int i = 0; i < side * side; ++i)
      largest = larger_magnitude(largest, value(i / side, i % side));
    largest = wave_reduce<false>(largest);
    if (lane_index() == 0) store(shared_ + thread_index() / wave_lanes * 4, largest);
    block_sync();
    const float scale = scale_of(
        wave_reduce<false>(load<u32>(shared_ + lane_index() % (threads / wave_lanes) * 4)));
    if (thread_index() == 0) {
      if (Q.along) store(params_.along.scales.at(group_, square_.row, square_.column), scale);
      if (Q.down) store(params_.down.scales.at(group_, square_.column, square_.row), scale);
    }
    return Divide(scale);
  }

  /// Then each lane finds one line's scale.
  GEMMLOOM_INLINE void measure_lines() const {
    GEMMLOOM_UNROLL
    for (int four = 0; four < side; four += 4) {
      Vector<u32> of_rows{}, of_columns{};
      GEMMLOOM_UNROLL
      for (int i = 0; i < 4 * side; ++i) {
        of_rows.at[i % 4] = larger_magnitude(of_rows.at[i % 4], value(four + i % 4, i / 4));
        of_columns.at[i % 4] = larger_magnitude(of_columns.at[i % 4], value(i / 4, four + i % 4));
      }
      const auto place = [&](u32 lane, u32 line) {
        return shared_ + (lane * pitch + 4 * (line + four));
      };
      if (Q.along) store(place(slot().column, slot().row * side), of_rows);
      if (Q.down) store(place(slot().row, square_side + slot().column * side), of_columns);
    }
    block_sync();
    const u32 line = thread_index();
    if (line < square_side ? Q.along : Q.down) {
      u32 largest = 0;
      GEMMLOOM_UNROLL
      for (u32 lane = 0; lane < lanes; ++lane)
        largest = greater(largest, load<u32>(shared_ + (lane * pitch + 4 * line)));
      const float scale = scale_of(largest);
      store(divisor_of(line), bits_as<Vector<u32>>(Cell{Divide(scale)}));
      const int own = static_cast<int>(line % square_side);
      if (line < square_side) {
        const u32 row = source_of(square_.row * square_side + own);
        if (row < params_.x_rows)
          store(params_.along.scales.at(group_, row, square_.column), scale);
      } else if (const int column = square_.column * square_side + own;
                 column < params_.size.column) {
        store(params_.down.scales.at(group_, column, square_.row), scale);
      }
    }
    block_sync();
  }

  template <class DivisorOf>
  GEMMLOOM_INLINE void write(DivisorOf of_line) {
    // Else the elements would be kept as floats, in twice the registers.
    GEMMLOOM_UNROLL
    for (int i = 0; i < side * vectors; ++i) {
      auto halves = bits_as<Vector<u64>>(held_[i / vectors][i % vectors]);
      held_[i / vectors][i % vectors] =
          bits_as<Vector<u32>>(Vector<u64>{{as_given(halves.at[0]), as_given(halves.at[1])}});
    }
    const Coord at = first(), left{params_.size.row - at.row, params_.size.column - at.column};
    GEMMLOOM_UNROLL
    for (int i = 0; i < side; ++i) {
      if (Q.along && sources_[i] < params_.x_rows) {
        write_run(params_.along, sources_[i], at.column, left.column,
                  of_line(slot().row * side + i), [&](int j) { return value(i, j); });
      }
      if (Q.down && i < left.column) {
        write_run(params_.down, at.column + i, at.row, left.row,
                  of_line(square_side + slot().column * side + i),
                  [&](int j) { return value(j, i); });
      }
    }
  }

  template <class ValueOf>
  GEMMLOOM_INLINE void write_run(const Params::Way& way, u32 row, int column, int left,
                                 Divide divide, ValueOf value_of) const {
    float quotients[side];
    GEMMLOOM_UNROLL
    for (int j = 0; j < side; ++j) quotients[j] = divide(value_of(j));
    const auto words = encode_run<Q.code, side>(quotients);
    const Global to = way.codes.at(group_, row, column);
    if (way.vectors && left >= side) return store(to, words);
    GEMMLOOM_NO_UNROLL
    for (int j = 0; j < lesser(left, side); ++j)
      store(to + j * way.codes.column_stride, static_cast<u8>(bits_as<u64>(words) >> 8 * j));
  }

  const Params& params_;
  const Shared shared_ = shared_memory();
  int group_;
  Coord square_;
  u32 sources_[side];
  Vector<u32> held_[side][vectors];
};

}  // namespace gemmloom::detail
