// How much error each pass of verification allows.
#pragma once

#include "cli/verify/elements.hpp"
#include "cli/verify/verify.hpp"

namespace gemmloom::cli {

/// One element may have this many times the error that is allowed on average.
constexpr double outlier = 10;

/// Whether there is a gate, an expression, or a division by a scale that is no power of two.
bool rounds_in_epilogue(const Problem& problem, Pass pass);

plain::Tolerance tolerance_for(const Workload& whole, Pass pass);

}  // namespace gemmloom::cli
