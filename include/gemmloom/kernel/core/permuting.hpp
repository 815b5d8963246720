// What the host tells the permuting kernel.
#pragma once

#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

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
