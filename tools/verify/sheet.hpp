// A sheet's rows, as products and operations that can be run and verified.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "problem/chip.hpp"
#include "problem/sheet.hpp"
#include "workload/workload.hpp"

namespace gemmloom::tools {

struct Operation;

struct SheetRow : Cells {
  /// Of an operation, only its result and its limits.
  Workload workload{};
  /// Null for a product.
  std::shared_ptr<const Operation> operation{};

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
  int only_compiled = 0;
};

/// Throws an Error that names the line and the cause if any row is bad, or if there is none.
Sheet read_sheet(const std::filesystem::path& path, const Fields& defaults = {});
/// The same for a file's text.
Sheet parse_sheet(std::string_view text, const std::string& file, const Fields& defaults = {});

// On stderr, since a column may be a misspelling, and a row a product.
void note_skipped_rows(const Sheet& sheet);
void note_what_is_ignored(const Sheet& sheet);

}  // namespace gemmloom::tools
