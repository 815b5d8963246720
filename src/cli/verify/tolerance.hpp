// How much error each pass of verification allows.
#pragma once

#include "cli/verify/elements.hpp"
#include "cli/verify/verify.hpp"

namespace gemmloom::cli {

plain::Tolerance tolerance_for(const Workload& workload, Pass pass);

}  // namespace gemmloom::cli
