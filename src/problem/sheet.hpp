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

}  // namespace gemmloom
