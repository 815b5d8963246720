// Results as flat records, for --json and the results file, and what they come to for people.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

#include "measure/contest.hpp"

namespace gemmloom::tools {

using Json = nlohmann::ordered_json;

constexpr int results_format_version = 1;

struct Result {
  SheetRow row;
  /// Ours, then the peers'.
  std::vector<Outcome> outcomes;
};

/// An array with a record for each result and peer; a result with no peers has one record.
Json records_of(const std::vector<Result>& results, const Device& device);

std::string to_csv(const Json& records);

/// What is wrong or missing in `outcome`, in one line; empty if nothing is.
std::string trouble_in(const Outcome& outcome);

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
