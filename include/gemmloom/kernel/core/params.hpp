// The kernels' launch parameters. Rows and columns are the kernel's: the host has applied any swap.
#pragma once

#include "gemmloom/kernel/core/handles.hpp"
#include "gemmloom/kernel/core/tile.hpp"

namespace gemmloom::detail {

/// Strides count bytes.
struct MatrixView {
  Global first;
  i64 row_stride, column_stride, batch_stride;

  constexpr Global at(i64 group, i64 row, i64 column) const {
    return first + (group * batch_stride + row * row_stride + column * column_stride);
  }
};

/// An operand of rows x K whose lines are whole, aligned vectors. K counts units of memory. If it
/// is gated, this is its gate half.
struct OperandParams {
  TensorMap map;
  TensorMap edge_map;  // its box is the last `edge_rows`, for tiles that pass the edge
  MatrixView view;
  int rows, k;
  int edge_rows;   // 0 if none does
  bool read_once;  // so not worth keeping in L2
  i64 to_up;       // the bytes from a gate row to its up row
};

/// Where the rows of a gated operand's halves lie. One with no gate is a single half.
struct Halves {
  int rows;  // of each
  int step, to_up;

  constexpr int row_of(int half, int row) const { return half * to_up + row * step; }
};

/// The scales of a whole operand of rows x K. K counts elements.
struct ScaleParams {
  MatrixView values, zero_points;  // a row for each block of rows
  Global group_index;
  u32 block_rows, block_k, row_offset, k_offset;
  int groups;
  Halves halves;

  constexpr int row_block(int row) const {
    return static_cast<int>((static_cast<u32>(row) + row_offset) / block_rows);
  }
  constexpr int k_block(int at) const {
    return static_cast<int>((static_cast<u32>(at) + k_offset) / block_k);
  }
};

/// Divides numbers below 2^31 with one multiply, by Granlund and Montgomery's method.
struct FastDivisor {
  u32 value, multiplier, shift;

  static constexpr FastDivisor of(u32 value) {
    u32 shift = 0;
    while (u64{1} << shift < value) ++shift;
    const u64 excess = (u64{1} << shift) - value;
    return {value, static_cast<u32>((excess << 32) / greater(value, 1U) + 1), shift};
  }
  constexpr u32 quotient(u32 number) const {
    return (static_cast<u32>(u64{number} * multiplier >> 32) + number) >> shift;
  }
  constexpr u32 remainder(u32 number) const { return number - quotient(number) * value; }
};

/// Tiles here are whole clusters' tiles. Those from `first_tile` up to `whole_tiles` go round the
/// clusters; the K tiles of the rest are dealt out evenly to `workers`.
struct PartitionParams {
  u32 tiles_m, tiles_n, k_tiles;
  FastDivisor per_group, per_band;  // tiles
  FastDivisor band, last_band;      // their heights
  u32 first_tile, whole_tiles;
  u32 dealt_k_tiles;
  u32 workers;
  u32 first_workgroup;  // of this product, in a list
  u32 dies;             // that workgroups go round, each with its own L2
  Global partial_sums, counters;
  u64 counter_tag;
};

struct OutputParams {
  MatrixView c, d;
  int rows, columns, batch;
  float alpha, beta;
  double alpha_f64, beta_f64;
  MatrixView bias, residual;  // the bias repeats down the user's columns
};

/// The scales of a matrix that is being quantised.
struct BlockScales {
  MatrixView values;
  u32 block_rows, block_columns;

  constexpr Global of(int group, Coord element) const {
    return values.at(group, static_cast<u32>(element.row) / block_rows,
                     static_cast<u32>(element.column) / block_columns);
  }
};

struct FusionParams {
  Halves bias_halves;
  BlockScales d_scales;
  MatrixView tensors[max_tensors];  // the expression's
};

/// A matrix of the user's, in pieces of a vector or less. With no columns, there is none.
struct ClearedMatrix {
  MatrixView view;
  u32 columns, piece_bytes;
};

/// Stands in for groups' sizes and a gather's table: each row is a group of its own, whose matrix
/// an id names, and each `choices` rows come from one row of A.
struct Picks {
  Global ids;
  u32 id_bytes;  // 0 if there are none
  u32 matrices;
  FastDivisor choices;
};

/// Whether a kernel has the registers to take those, and to pass many groups at once.
constexpr bool walks_quickly(const Spec& spec) {
  return spec.family().asynchronous && spec.ragged(spec.users_a()) && spec.sums_per_lane() <= 128;
}

struct GroupParams {
  Picks picks;
  Global sizes;
  int count;
  int extent;                // of the rows, or of K, that they divide
  ClearedMatrix cleared[2];  // D and its scales, if rows in no group must become zeros
};

struct GatherParams {
  Global rows;
  int count;  // of those
  int lines;  // that they pick from
};

/// See gemmloom::Fold. Strides count vectors.
struct FoldParams {
  struct Axis {
    FastDivisor outputs, taps;
    int start, step, dilation;
    u32 extent, stride;
  };
  Axis axes[3];
  FastDivisor channels;
  u32 image_stride;
};

/// Each digit of a row of the user's D has a step of its own, in rows. The fastest is first.
struct ScatterParams {
  FastDivisor counts[3];  // the last digit has no limit
  u32 steps[4];

  template <int Axes>
  constexpr u32 row_of(u32 row) const {
    u32 placed = 0;
    for (int i = 0; i < Axes - 1; ++i) {
      placed += counts[i].remainder(row) * steps[i];
      row = counts[i].quotient(row);
    }
    return placed + row * steps[Axes - 1];
  }
};

struct GemmParams {
  OperandParams a, b;
  TensorMap d_map;
  OutputParams output;
  PartitionParams partition;
};

/// Kept apart, so that plain kernels launch with fewer bytes.
struct ExtendedParams : GemmParams {
  TensorMap up_map;
  ScaleParams a_scales, b_scales;
  FusionParams fusion;
  GroupParams groups;
  GatherParams gather;
  FoldParams fold;
  ScatterParams scatter;
  MatrixView outer_scales[2];  // of each side's nested coding
};
template <Spec S>
using ParamsOf = Choose<S.extended(), ExtendedParams, GemmParams>;

template <Side Of>
constexpr const OperandParams& operand_of(const GemmParams& params) {
  return Of == Side::a ? params.a : params.b;
}

/// Copies `batch` matrices of rows x columns to where each row is whole, aligned vectors, or into
/// the order of fragments. The padding is zero. Columns count the copy's units of memory.
struct PackParams {
  MatrixView from;
  Global to;
  Halves halves;  // the copy has one after the other
  int columns;
  int padded_half_rows, padded_rows, padded_columns;
  int batch;
  ScaleParams scales;  // if the copy decodes
};

/// Sums `parts` partial products, which lie as `parts` x `batch` matrices, into D.
struct SumParams {
  MatrixView partial;
  int parts;
  OutputParams output;
};

struct ExtendedSumParams : SumParams {
  FusionParams fusion;
};

/// The workgroup size of the kernels that pack and sum.
constexpr int helper_threads = 128;

/// The shape of most helper kernels.
template <class P>
struct Helper {
  using Params = P;
  static constexpr int threads = helper_threads, shared_bytes = 0;
};

}  // namespace gemmloom::detail
