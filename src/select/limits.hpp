// What a caller demands of any configuration, whichever is chosen.
#pragma once

#include "problem/chip.hpp"
#include "problem/problem.hpp"
#include "select/request.hpp"

namespace gemmloom {

/// Narrows `request` to what keeps the limits. Throws InvalidArgument if it contradicts them.
Request within(const Limits& limits, Request request, const Problem& problem, const Chip& chip);

}  // namespace gemmloom
