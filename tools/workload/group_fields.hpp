// The fields that cut a product into groups.
#pragma once

#include <cstdint>
#include <vector>

#include "workload/fields.hpp"

namespace gemmloom::tools {

Grouping grouping_in(const Fields& fields);
/// The number of groups or, with none, the batch.
std::int64_t batch_in(const Fields& fields);

/// The sizes that the field `routing` gives to `count` groups. They share `extent`, or if `each`
/// may each have that much.
std::vector<std::int32_t> parse_routing(const Fields& fields, std::int64_t count,
                                        std::int64_t extent, bool each);

}  // namespace gemmloom::tools
