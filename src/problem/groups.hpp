// Checks the options that group a product or gather its rows.
#pragma once

#include "problem/problem.hpp"

namespace gemmloom {

/// Each workgroup reads the groups' sizes in turn.
constexpr std::int64_t max_groups = 1 << 16;

/// The number of groups or, with none, D's batch.
std::int64_t count_groups(const ConstView& a, const ConstView& b, const View& d,
                          const Options& options);

/// A's rows if `a_rows` picks from them, and otherwise 0.
std::int64_t gathered_rows(const ConstView& a, const View& d, const Options& options);

}  // namespace gemmloom
