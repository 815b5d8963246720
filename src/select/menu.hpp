// A weight's menu: the few kernels that between them serve it at every M.
#pragma once

#include <vector>

#include <optional>
#include "select/limits.hpp"

namespace gemmloom {

/// For one weight, with the kernels that probe, copy, sum or quantise.
constexpr int most_kernels = 16;

/// Each way to run the product with a kernel of its weight's menu. Empty if it has no weight, or
/// `specialized` cannot run it. A process plans each menu once, and all plan the same.
std::vector<Candidate> menu_candidates(const Problem& problem, const Chip& chip,
                                       const Limits& limits);

/// The configuration of `specialized` that would rank first, or none if that pipeline cannot run,
/// or there is nothing to compute.
std::optional<Config> search_specialized(const Problem& problem, const Chip& chip,
                                         const Limits& limits);

}  // namespace gemmloom
