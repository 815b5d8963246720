// Reads a sheet: a CSV file with one product in each row.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "problem/chip.hpp"
#include "workload/fields.hpp"

namespace gemmloom::tools {

struct Operation;

struct SheetRow {
  /// For messages: "dense.csv:12".
  std::string place;
  std::string group;
  std::string name;
  /// The row's cells, over the defaults.
  Fields fields;
  /// Of an operation, only its result and its limits.
  Workload workload;
  /// Null for a product.
  std::shared_ptr<const Operation> operation{};
  /// The cells that describe no product, such as a result's times.
  Fields others{};

  /// Takes the operation that `fields` describe, if they describe one.
  bool read_operation();
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] std::string arithmetic() const;
  [[nodiscard]] double multiply_adds() const;
  /// The product, or those of an operation that have launches of their own.
  [[nodiscard]] std::vector<Workload> gemms(const Chip& chip, const std::string& request) const;
};

struct Sheet {
  std::vector<SheetRow> rows;
  std::vector<std::string> ignored_columns;
  std::vector<std::string> skipped_rows;  // their places
};

/// Where m may be a range, a row's workload is the one at its end.
enum class Ranges { refused, allowed };

/// `defaults` stand in for absent columns and empty cells. Throws an Error that names the line and
/// the cause if any row is bad, or if there is none.
Sheet read_sheet(const std::filesystem::path& path, const Fields& defaults = {},
                 Ranges ranges = Ranges::refused);

/// The same for a file's text.
Sheet parse_sheet(std::string_view text, const std::string& file, const Fields& defaults = {},
                  Ranges ranges = Ranges::refused);

bool holds_results(std::string_view text);

// On stderr, since a column may be a misspelling, and a row a product.
void note_skipped_rows(const Sheet& sheet);
void note_what_is_ignored(const Sheet& sheet);

}  // namespace gemmloom::tools
