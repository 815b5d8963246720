// Finds the model's first choice without scoring every candidate: branch and bound.
#pragma once

#include <optional>

#include "select/limits.hpp"

namespace gemmloom {

/// The configuration of `specialized` that would rank first, or none if that pipeline cannot run,
/// or there is nothing to compute.
std::optional<Config> search_specialized(const Problem& problem, const Chip& chip,
                                         const Limits& limits);

}  // namespace gemmloom
