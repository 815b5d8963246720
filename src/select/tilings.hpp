// The first half of the enumeration: the swap, instruction, tile and waves of a kernel.
#pragma once

#include <functional>

#include "problem/chip.hpp"
#include "problem/problem.hpp"
#include "select/request.hpp"

namespace gemmloom {

/// The configuration has only the fields that were fixed by then.
using Reject = std::function<void(const Config&, const char* reason)>;
inline void ignore_rejection(const Config& /*config*/, const char* /*reason*/) {}

/// Calls `visit` with each tiling of one pipeline that agrees with `request`. A tiling is a Spec
/// with no cluster, reduction, stages or store yet, and may still prove unusable.
void for_each_tiling(const Problem& problem, const Chip& chip, const Request& request,
                     detail::PipelineKind pipeline,
                     const std::function<void(const detail::Spec&)>& visit, const Reject& reject);

/// The rows on one side that its tiles have to suit.
std::int64_t extent(const Problem& problem, const detail::Spec& spec, detail::Side side);

}  // namespace gemmloom
