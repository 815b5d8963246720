// How floats become codes, and the descriptions and parameters of the kernels that convert.
#pragma once

#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

/// Each is a kernel in helpers/. The first writes no codes.
enum class QuantizeStep : u8 { measure, quantize, quantize_nested };
constexpr int nested_block = 16;

// clang-format off
#define GEMMLOOM_QUANTIZE_SPEC(X) \
  X(QuantizeStep, step, QuantizeStep::quantize) \
  X(Type, input, Type::bf16) \
  X(Type, code, Type::e4m3) \
  X(ScaleRule, rule, ScaleRule::none) \
  X(Type, scale_type, Type::f32) \
  X(bool, transposes, false) /* the input is contiguous down its columns */ \
  /* Whether scales differ between a piece's rows, and between its columns. */ \
  X(bool, scale_by_row, false) X(bool, scale_by_column, false) \
  X(int, team_rows, 1) X(int, team_columns, 1) /* the lanes that hold a block */
// clang-format on

/// Codes lie along rows here: the host has transposed all three matrices if they do not.
struct QuantizeSpec {
  GEMMLOOM_FIELDS(GEMMLOOM_QUANTIZE_SPEC)

  /// What one lane converts. A square is transposed in its registers.
  constexpr Coord piece() const { return transposes ? Coord{8, 8} : Coord{1, 16}; }
  /// A workgroup's lanes, down and across.
  constexpr Coord lanes() const {
    const int across = greater(team_columns, transposes || team_rows > 16 ? 8 : 16);
    return {greater(team_rows, greater(helper_threads / across, lanes_on_a_line())), across};
  }
  /// The neighbouring lanes that go down, so that each of a wave's loads takes whole sectors.
  constexpr int lanes_on_a_line() const { return transposes ? 4 : 1; }
  constexpr int most_threads() const { return transposes ? 256 : 1024; }
};

struct QuantizeParams {
  MatrixView x, codes;  // the codes' columns are units of memory
  BlockScales scales;
  Coord size;
  Coord team_span;  // the elements from one team's first to the next's
  u32 tiles_down, tiles_across, tiles;
  bool x_vectors, code_vectors;  // each whole piece is made of aligned vectors
  // With nested scales, where a tile is a block.
  Global largest;  // each matrix's magnitude
  MatrixView outer;
};

/// The side of the squares that quantize_squares.hpp takes.
constexpr int square_side = 128;

// clang-format off
#define GEMMLOOM_SQUARES_SPEC(X) \
  X(Type, input, Type::bf16) \
  X(Type, code, Type::e4m3) \
  /* It writes the codes of x, of its transpose, or both. */ \
  X(bool, along, false) X(bool, down, false) \
  X(bool, one_scale, false) /* for the square, and not for each of the codes' rows in it */ \
  X(bool, reads_vectors, true) /* x's rows are whole, aligned ones */
// clang-format on

struct SquaresSpec {
  GEMMLOOM_FIELDS(GEMMLOOM_SQUARES_SPEC)
};

struct SquaresParams {
  struct Way {
    MatrixView codes, scales;
    bool vectors;  // the rows of codes are contiguous and aligned
  };
  MatrixView x;
  Way along, down;
  /// If there are any, each row's in x and in the codes along it. One out of range is zeros.
  Global picks;
  u32 x_rows;
  Coord size;
  FastDivisor squares_across, squares_down;
  u32 squares;
};

/// One side of a matrix, cut into blocks, and each block into chunks.
struct Chunking {
  int extent, block, chunk;
  int blocks, chunks;
};

/// The largest magnitudes of a matrix's chunks. Those of one block are written side by side.
struct MeasureParams {
  MatrixView x, to;
  Chunking down, across;
  int batch;
  u32 team;  // the lanes that share a chunk: a power of two, up to a wave
  bool vectors;
};

constexpr int dequantized_stretch = 2048;

struct DequantizeParams {
  MatrixView codes, values;
  ScaleParams scales;
  Coord size;
  int batch;
  bool down;  // neighbouring lanes take neighbouring rows
  MatrixView outer;
};

}  // namespace gemmloom::detail
