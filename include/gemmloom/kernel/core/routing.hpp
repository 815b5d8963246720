// The parameters of the kernels that run before and after the products of a mixture of experts.
// Each of a token's choices has one sorted row, and those of one expert lie together.
#pragma once

#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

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
};

struct CombineParams {
  Global rows;  // of whole, aligned vectors
  i64 pitch;
  Global places;
  MatrixView weights, y;
  FastDivisor row_vectors;
  u32 vectors;  // in all of y
  int columns, choices;
  bool weighs;     // or the rows have been weighed
  bool y_vectors;  // its rows are whole, aligned vectors too
};

}  // namespace gemmloom::detail
