// Results as flat records, which are the objects of --json and the rows of the results file.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <string>
#include <vector>

#include "measure/contest.hpp"
#include "verify/sheet.hpp"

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

}  // namespace gemmloom::tools
