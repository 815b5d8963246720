#include "workload/group_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "workload/field_values.hpp"
#include "workload/scramble.hpp"
#include "workload/text.hpp"

namespace gemmloom::tools {
namespace {

using std::int64_t;

/// None if the routing has a name.
std::optional<std::vector<int64_t>> listed_sizes(const Fields& fields) {
  const std::string text = word(fields, "routing", "even");
  if (text == "even" || text == "skewed") return std::nullopt;
  if (text.empty() || text.find_first_not_of("0123456789/ ") != std::string::npos) {
    throw Error(
        fmt::format("routing must be even, skewed or sizes such as 162/0/2577, not '{}'", text));
  }
  std::vector<int64_t> sizes;
  for (const std::string& size : split_list(text, '/')) {
    sizes.push_back(parse_count(size, "each size in routing"));
  }
  return sizes;
}

/// Zipf's law in a seeded order, with nothing for the last eighth. The largest is 1.
std::vector<double> skewed_shares(int64_t count) {
  std::vector<double> shares(count);
  for (int64_t rank = 0; rank < count - count / 8; ++rank) {
    shares[rank] = 1 / static_cast<double>(rank + 1);
  }
  for (int64_t i = count - 1; i > 0; --i)
    std::swap(shares[i], shares[plain::scramble(i) % (i + 1)]);
  return shares;
}

}  // namespace

Grouping grouping_in(const Fields& fields) {
  const bool implied = listed_sizes(fields) || fields.contains("experts");
  const Grouping grouping = parse_grouping(word(fields, "grouping", implied ? "rows" : "none"));
  if (implied && grouping == Grouping::none) {
    throw Error("experts and routing need a grouping of rows, masked or depth, not none");
  }
  return grouping;
}

int64_t batch_in(const Fields& fields) {
  const auto sizes = listed_sizes(fields);
  if (grouping_in(fields) != Grouping::none && !sizes && !fields.contains("experts") &&
      !fields.contains("batch")) {
    throw Error("experts is missing: a grouping needs the number of its groups");
  }
  const int64_t batch = count(fields, "batch", sizes ? std::ssize(*sizes) : 1);
  const int64_t experts = count(fields, "experts", batch);
  if (fields.contains("batch") && batch != experts) {
    throw Error(fmt::format("batch is {} and experts is {}: the groups are the batch, so give one",
                            batch, experts));
  }
  return experts;
}

std::vector<std::int32_t> parse_routing(const Fields& fields, int64_t count, int64_t extent,
                                        bool each) {
  std::vector<std::int32_t> sizes;
  if (const auto listed = listed_sizes(fields)) {
    if (std::ssize(*listed) != count) {
      throw Error(fmt::format("routing has {} sizes, for {} experts", listed->size(), count));
    }
    int64_t room = extent;
    for (const int64_t size : *listed) {
      if (size > room) {
        throw Error(fmt::format("routing's sizes must {} at most {}",
                                each ? "each be" : "add up to", extent));
      }
      if (!each) room -= size;
      sizes.push_back(static_cast<std::int32_t>(size));
    }
    return sizes;
  }
  const std::vector<double> shares = word(fields, "routing", "even") == "even"
                                         ? std::vector<double>(count, 1)
                                         : skewed_shares(count);
  const double total = each ? 1 : std::accumulate(shares.begin(), shares.end(), 0.0);
  const auto end_at = [&](double share) {
    return static_cast<std::int32_t>(std::llround(share / total * static_cast<double>(extent)));
  };
  double before = 0;
  for (const double share : shares) {
    sizes.push_back(end_at(before + share) - end_at(before));
    if (!each) before += share;
  }
  return sizes;
}

}  // namespace gemmloom::tools
