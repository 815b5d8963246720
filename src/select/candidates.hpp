// Enumerates the configurations that are worth scoring, and filters out those that cannot run.
#pragma once

#include <functional>

#include "select/partition.hpp"
#include "select/request.hpp"

namespace gemmloom {

using Take = std::function<void(const Config&, const Partition&)>;
/// The configuration has only the fields that were fixed by then.
using Reject = std::function<void(const Config&, const char* reason)>;

/// Calls `take` with each usable configuration of one pipeline that agrees with `request`, and
/// `reject` with each that cannot run. A value that the request gives is tried even if the
/// enumeration would not propose it.
void enumerate(const Problem& problem, const Chip& chip, const Request& request,
               detail::PipelineKind pipeline, const Take& take, const Reject& reject);

}  // namespace gemmloom
