// Two results files, product by product.
#pragma once

#include "measure/results.hpp"
#include "support/csv.hpp"
#include "support/text.hpp"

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

inline std::string cell(const SheetRow& row, std::string_view column) {
  const auto found = row.others.find(column);
  return found == row.others.end() ? "" : found->second;
}

inline std::optional<double> amount(const SheetRow& row, std::string_view column) {
  std::string text = cell(row, column);
  if (text.empty()) return std::nullopt;
  // Results have no thousands separators, so a comma is a spreadsheet's decimal point.
  std::ranges::replace(text, ',', '.');
  const double value = parse_number(text, column);
  if (value < 0 || (value == 0 && column.ends_with("time_us")))
    fail("{} cannot be {}", column, text);
  return value;
}

inline Measurement measurement_in(const SheetRow& row) {
  if (cell(row, "format_version") != std::to_string(results_format_version))
    fail(
        "format_version is '{}', not {}: compare takes the CSV files of this gemmloom's `bench -o`",
        cell(row, "format_version"), results_format_version);
  const std::string verified = lower_case(cell(row, "verified"));
  if (!verified.empty()) require_one_of(verified, {"true", "false", "1", "0"}, "verified");
  Measurement measurement{.row = row,
                          .device = cell(row, "device"),
                          .config = cell(row, "config"),
                          .failure = cell(row, "failure"),
                          .wrong = verified == "false" || verified == "0",
                          .microseconds = amount(row, "time_us"),
                          .noise = amount(row, "noise").value_or(0)};
  if (measurement.wrong) measurement.microseconds.reset();
  measurement.row.group = without_formula_guard(row.group);
  measurement.row.name = without_formula_guard(row.name);
  const std::optional<double> peer_time = amount(row, "peer_time_us");
  if (peer_time && cell(row, "peer_config").empty()) {
    measurement.vendors[cell(row, "peer")] = *peer_time;
  }
  return measurement;
}

inline bool same_work(const SheetRow& one, const SheetRow& other) {
  if (one.operation || other.operation) return one.fields == other.fields;
  const Workload& a = one.workload;
  const Workload& b = other.workload;
  return a.problem == b.problem && a.limits == b.limits && a.group_sizes == b.group_sizes;
}

inline bool same_row(const SheetRow& one, const SheetRow& other) {
  return one.group == other.group && one.name == other.name && same_work(one, other);
}

/// Throws an Error that names the line and the cause, unless `file` holds results.
inline std::vector<Measurement> read_results(const std::string& file) {
  std::vector<Measurement> results;
  const Sheet sheet = read_sheet(file);
  note_skipped_rows(sheet);
  for (const SheetRow& row : sheet.rows) {
    at_place(row.place, [&] {
      Measurement next = measurement_in(row);
      // A product has a row for each peer.
      const auto same = std::ranges::find_if(results, [&](const Measurement& earlier) {
        return earlier.microseconds == next.microseconds && earlier.config == next.config &&
               earlier.wrong == next.wrong && same_row(earlier.row, next.row);
      });
      if (same == results.end()) return results.push_back(next);
      same->vendors.merge(next.vendors);
    });
  }
  return results;
}

struct Movement {
  Measurement before, after;
  /// The old time over the new.
  double speedup = 1;
  double noise = 0;
  Change change = Change::neutral;
};

inline Movement movement_of(const Measurement& before, const Measurement& after) {
  Movement movement{before, after, before.microseconds.value_or(1) / after.microseconds.value_or(1),
                    before.noise + after.noise};
  movement.change = change_of(movement.speedup, movement.noise);
  // If the vendor's library moved with us, it was the card that changed.
  for (const auto& [vendor, time] : before.vendors) {
    if (!after.vendors.contains(vendor)) continue;
    const double paired = movement.speedup * after.vendors.at(vendor) / time;
    if (change_of(paired, movement.noise) != movement.change) movement.change = Change::neutral;
  }
  return movement;
}

struct Comparison {
  Comparison(const std::vector<Measurement>& old_results,
             const std::vector<Measurement>& new_results) {
    std::vector<const Measurement*> partners(new_results.size());
    std::vector<bool> taken(old_results.size());
    // Labels decide only where a product comes twice.
    for (const auto matches : {same_row, same_work}) {
      for (std::size_t i = 0; i < new_results.size(); ++i) {
        for (std::size_t j = 0; j < old_results.size() && partners[i] == nullptr; ++j) {
          if (taken[j] || !matches(old_results[j].row, new_results[i].row)) continue;
          taken[j] = true;
          partners[i] = &old_results[j];
        }
      }
    }
    for (std::size_t j = 0; j < old_results.size(); ++j) {
      if (!taken[j] && old_results[j].microseconds) only_old.push_back(old_results[j]);
    }
    for (std::size_t i = 0; i < new_results.size(); ++i) {
      const Measurement& after = new_results[i];
      const bool timed_before = partners[i] != nullptr && partners[i]->microseconds;
      if (after.wrong) {
        wrong.push_back(after);
      } else if (after.microseconds && timed_before) {
        const Movement& movement = movements.emplace_back(movement_of(*partners[i], after));
        find_group(groups, after.row, "").add(movement.speedup, movement.change);
        all.add(movement.speedup, movement.change);
      } else if (after.microseconds) {
        only_new.push_back(after);
      } else if (timed_before) {
        only_old.push_back(*partners[i]);
      }
    }
  }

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
