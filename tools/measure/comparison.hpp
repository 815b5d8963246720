// Two results files, product by product.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "measure/summary.hpp"

namespace gemmloom::tools {

/// What one file says of one product.
struct Measurement {
  SheetRow row;
  std::string device, config, failure;
  bool wrong = false;
  std::optional<double> microseconds;
  double noise = 0;
  /// The times of the vendors' libraries beside it.
  std::map<std::string, double> vendors;
};

/// Throws an Error that names the line and the cause, unless `file` holds results.
std::vector<Measurement> read_results(const std::string& file);

struct Movement {
  Measurement before, after;
  /// The old time over the new.
  double speedup = 1;
  double noise = 0;
  Change change = Change::neutral;
};

struct Comparison {
  Comparison(const std::vector<Measurement>& old_results,
             const std::vector<Measurement>& new_results);

  /// Of the products that both files timed.
  std::vector<Movement> movements;
  std::vector<GroupSummary> groups;
  GroupSummary all{.group = "all"};
  /// In the new file.
  std::vector<Measurement> wrong;
  /// Right, but not timed in the other file.
  std::vector<Measurement> only_old, only_new;
};

}  // namespace gemmloom::tools
