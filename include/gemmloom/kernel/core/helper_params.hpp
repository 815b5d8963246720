// The parameters of the kernels for lists, for routing and for permuting.
#pragma once

#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

/// What sets one product apart. Rows and columns are the kernel's.
struct ListEntry {
  Global a, b, d;
  u32 a_pitch, b_pitch, d_pitch;  // the bytes from one line to the next
  int rows, columns, k;
  u32 first_workgroup;
  FastDivisor tiles_m;
};

struct ListParams {
  static constexpr int capacity = 56;

  u32 ends[capacity];  // of each entry's workgroups; unused ones repeat the last
  ListEntry entries[capacity];
  float alpha;
  double alpha_f64;
};
static_assert(sizeof(ListParams) <= 4096 - 256, "AMD's hidden arguments share a launch's 4 KB");

/// A lane of the routing kernel loads this many ids at once, and places at most `longest_run`
/// between two barriers.
constexpr u32 ids_in_flight = 8, longest_run = 32;

struct RouteParams {
  MatrixView ids;
  FastDivisor choices;  // of each token
  u32 count;            // of ids, which is not 0
  u32 experts;
  u32 run;        // a multiple of ids_in_flight
  Global ends;    // of each expert's rows
  Global tokens;  // of each row. Choices that name no expert have the last rows
  Global places;  // for each choice, 1 + its row, or 0 if it names no expert
  MatrixView weights;
  u32 weight_bytes;  // 0 unless each row is to have a copy of its weight
  Global row_weights;
  Global map;  // from id to expert
  u32 mapped;  // how many ids it has, or 0 if there is none
};

struct CombineParams {
  Global rows;  // of whole, aligned vectors
  i64 pitch;
  u32 count;  // of those
  Global places;
  Picks picks;  // if the rows lie in the order of the choices
  MatrixView weights, y;
  FastDivisor row_vectors;
  u32 vectors;  // in all of y
  int columns, choices;
  bool weighs;     // or the rows have been weighed
  bool y_vectors;  // its rows are whole, aligned vectors too
};

constexpr int max_tensor_rank = 12;

/// Which way the source's vectors run. X is the destination's fastest dimension, and Y another.
enum class PermuteReads : u8 { elements, along_x, along_y };

// clang-format off
#define GEMMLOOM_PERMUTE_SPEC(X) \
  X(u8, element_bytes, 2) \
  X(bool, writes_vectors, false) \
  X(PermuteReads, reads, PermuteReads::elements)
// clang-format on

struct PermuteSpec {
  GEMMLOOM_FIELDS(GEMMLOOM_PERMUTE_SPEC)

  constexpr int per_vector() const { return vector_bytes / element_bytes; }
  /// The sides of the piece that one lane moves.
  constexpr int piece_x() const { return writes_vectors ? per_vector() : 1; }
  constexpr int piece_y() const { return reads == PermuteReads::along_y ? per_vector() : 4; }
};

struct PermuteParams {
  /// Strides count bytes.
  struct Dimension {
    FastDivisor extent;
    i64 from_stride, to_stride;
  };
  /// A tile has 2^lane_bits lanes along it.
  struct TiledDimension {
    FastDivisor tiles;
    u32 extent, lane_bits;
    i64 from_stride, to_stride;
  };

  Global from, to;
  u64 lanes;
  u64 padding;  // the bits of the elements from `readable_x` on
  u32 readable_x;
  int outer_rank;
  TiledDimension x, y;
  Dimension outer[max_tensor_rank - 2];  // the fastest first
};

}  // namespace gemmloom::detail
