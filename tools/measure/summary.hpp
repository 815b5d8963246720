// What a sheet's results come to, and how `bench` shows them to people.
#pragma once

#include <string>
#include <vector>

#include "measure/results.hpp"

namespace gemmloom::tools {

/// The timed rows of one group and type, against one peer.
struct GroupSummary {
  std::string group, dtype, peer;
  double geometric_mean = 1;
  int improved = 0, neutral = 0, regressed = 0;

  void add(double speedup, Change change);
};

/// It is added if need be.
GroupSummary& find_group(std::vector<GroupSummary>& groups, const SheetRow& row,
                         const std::string& peer);
Json record_of(const GroupSummary& group);

/// In the order of first appearance.
std::vector<GroupSummary> summarize(const std::vector<Result>& results);

/// Whether any result is wrong, or slower than a baseline.
bool has_finding(const std::vector<Result>& results);

/// One line on a row that has just been measured.
std::string progress_line(const Result& result);

/// The table of rows, any failures, and the table of groups. `results` must not be empty.
std::string report(const std::vector<Result>& results, const Device& device);

}  // namespace gemmloom::tools
