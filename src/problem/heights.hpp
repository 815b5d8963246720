// One product at many values of M.
#pragma once

#include <cstdint>
#include <string_view>

#include "problem/fields.hpp"

namespace gemmloom {

/// The largest M that a range may reach. The selector is asked about each.
constexpr std::int64_t max_range_end = 131072;

/// Values of M, with both ends included.
struct Heights {
  std::int64_t first = 0, last = 0;

  auto operator<=>(const Heights&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Whether `text` is two numbers joined by dots, a dash, a colon or "to".
bool is_range(std::string_view text);
/// A range, or one number. Throws an Error that names `what`.
Heights parse_heights(std::string_view text, std::string_view what);

/// The product at one M, with no sizes for its groups, on which no kernel depends.
Workload workload_at(Fields fields, std::int64_t m);

/// `fields`, which describe `problem`, less whatever ties its strides to its M. What is left
/// describes a product at any M up to `most`.
Fields for_any_height(Fields fields, const Problem& problem, std::int64_t most);

}  // namespace gemmloom
