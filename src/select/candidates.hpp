// Enumerates the configurations that are worth scoring, and filters out those that cannot run.
#pragma once

#include <functional>

#include "select/partition.hpp"
#include "select/tilings.hpp"

namespace gemmloom {

using Take = std::function<void(const Config&, const Partition&)>;
/// Whether to go on with a configuration that lacks only its stages, store and band.
using Promising = std::function<bool(const Config&)>;

/// Calls `take` with each usable configuration of one pipeline that agrees with `request`, and
/// `reject` with each that cannot run. A value that the request gives is tried even if the
/// enumeration would not propose it.
void enumerate(const Problem& problem, const Chip& chip, const Request& request,
               detail::PipelineKind pipeline, const Take& take, const Reject& reject);

/// The same for one tiling: adds each cluster, split, store and count of stages.
void complete(const Problem& problem, const Chip& chip, const Request& request,
              const detail::Spec& tiling, const Take& take, const Reject& reject,
              const Promising& promising = {});

/// Whether the parts can build the tiling with no cluster or split. If not, they cannot with any.
bool is_usable(detail::Spec tiling);

}  // namespace gemmloom
