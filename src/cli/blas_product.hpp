// A product in the terms of BLAS, whose matrices are all column-major.
#pragma once

#include "cli/fixture.hpp"

namespace gemmloom::cli {

struct ColumnMajor {
  /// As stored: its row stride is 1, and its column stride is the leading dimension.
  View view;
  /// Whether the product takes its transpose.
  bool transposed = false;
};

struct BlasProduct {
  ColumnMajor a, b, c, d;  // `c` is D if C is not read; neither is transposed
  /// A row-major D is computed as D' = B' A', so that `a` is the user's B.
  bool swapped = false;
};

/// Throws an Error if BLAS cannot describe the fixture's strides.
BlasProduct blas_product(const Fixture& fixture);

}  // namespace gemmloom::cli
