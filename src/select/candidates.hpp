// Enumerates the configurations that are worth scoring, and filters out those that cannot run.
#pragma once

#include <functional>
#include <vector>

#include "select/partition.hpp"
#include "select/request.hpp"

namespace gemmloom {

/// Calls `take` with each usable configuration of one pipeline that agrees with `request`. A value
/// that the request gives is tried even if the enumeration would not propose it. Adds to `refusals`
/// why others could not run.
void enumerate(const Problem& problem, const Chip& chip, const Request& request,
               detail::PipelineKind pipeline,
               const std::function<void(const Config&, const Partition&)>& take,
               std::vector<const char*>& refusals);

}  // namespace gemmloom
