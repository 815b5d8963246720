// The data that each pass of verification gives a product.
#pragma once

#include "cli/verify/verify.hpp"
#include "cli/verify/workbench.hpp"

namespace gemmloom::cli {

/// As `prepare`.
void fill_inputs(const Fixture& fixture, Pass pass, Workbench& workbench);
/// The elements of one matrix, and nothing between them.
void poison_elements(const View& view, Workbench& workbench);
/// The rows of D that are in a group or, if not `computed`, the others.
void poison_rows(const Fixture& fixture, bool computed, Workbench& workbench);

/// About the root mean square of a sum of random products, and no less.
double typical_sum(const Workload& workload);

}  // namespace gemmloom::cli
