// A weight's menu: the few kernels that between them serve it at every M.
#pragma once

#include <vector>

#include <optional>
#include "select/limits.hpp"

namespace gemmloom {

/// For one weight, with the kernels that probe, copy, sum or quantise.
constexpr int most_kernels = 16;

/// Empty if the product has no weight, or `specialized` cannot run it. A process plans each menu
/// once, and all plan the same.
const std::vector<Request>& menu_of(const Problem& problem, const Chip& chip, const Limits& limits);

/// Each way to run the product with a kernel of that.
std::vector<Candidate> menu_candidates(const Problem& problem, const Chip& chip,
                                       const Limits& limits);

/// The configuration of `specialized` that would rank first, among these kernels or else all. None
/// if that pipeline cannot run, or there is nothing to compute.
std::optional<Config> search_specialized(const Problem& problem, const Chip& chip,
                                         const Limits& limits,
                                         const std::vector<Request>& kernels = {{}});

}  // namespace gemmloom
