// Sheets: CSV files with a product in each row. GEMMLOOM_RECORD=FILE writes one.
#pragma once

#include "problem/fields.hpp"

namespace gemmloom {

/// The longest sheet that is read, or recorded.
constexpr std::size_t max_sheet_bytes = 4 << 20;

struct Cells {
  /// For messages: "dense.csv:12".
  std::string place;
  std::string group, name;
  /// Over the defaults.
  Fields fields;
  /// Those that describe no product, such as a result's times.
  Fields others{};
};

struct SheetText {
  std::vector<Cells> rows;
  std::vector<std::string> ignored_columns;
  std::vector<std::string> skipped_rows;  // their places
};

/// `defaults` stand in for absent columns and empty cells. Throws an Error that names the line and
/// the cause if the text is no sheet, or has no rows.
SheetText split_sheet(std::string_view text, const std::string& file, const Fields& defaults = {});
bool holds_results(std::string_view text);

/// Adds a row to the recording, if there is one and it lacks the row. Threads and processes may
/// share the file. Throws if it cannot be written, or holds anything else.
void record(const std::function<Fields()>& row);

/// The largest M that a range may reach. The selector is asked about each.
constexpr int64_t max_range_end = 131072;

/// Values of M, with both ends included.
struct Heights {
  int64_t first = 0, last = 0;

  auto operator<=>(const Heights&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Whether `text` is two numbers joined by dots, a dash, a colon or "to".
bool is_range(std::string_view text);
/// A range, or one number. Throws an Error that names `what`.
Heights parse_heights(std::string_view text, std::string_view what);

/// The product at one M, with no sizes for its groups, on which no kernel depends.
Workload workload_at(Fields fields, int64_t m);

/// `fields`, which describe `problem`, less whatever ties its strides to its M. What is left
/// describes a product at any M up to `most`.
Fields for_any_height(Fields fields, const Problem& problem, int64_t most);

}  // namespace gemmloom
