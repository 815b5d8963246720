// A sheet's rows, as products and operations that can be run and verified.
#pragma once

#include <filesystem>

#include "backend/dry_run.hpp"
#include "operations/precompile.hpp"
#include "plan/program.hpp"
#include "problem/sheet.hpp"
#include "select/selector.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "verify/operation.hpp"
#include "workload/workload.hpp"

namespace gemmloom::tools {

struct SheetRow : Cells {
  /// Of an operation, only its result and its limits.
  Workload workload{};
  /// Null for a product.
  std::shared_ptr<const Operation> operation{};

  /// Takes the operation that `fields` describe, if they describe one.
  bool read_operation() {
    operation = parse_operation(fields);
    if (!operation) return false;
    fields = operation->fields;
    workload = operation->parts.back();
    return true;
  }

  [[nodiscard]] std::string summary() const {
    return operation ? operation->summary : summary_of(workload.problem);
  }

  [[nodiscard]] std::string arithmetic() const {
    return operation ? operation->arithmetic : arithmetic_name(workload.problem);
  }

  [[nodiscard]] double multiply_adds() const {
    return operation ? operation->multiply_adds : tools::multiply_adds(workload);
  }

  /// What it would run on a chip. Finding out compiles and allocates nothing.
  [[nodiscard]] Program rehearse(const Chip& chip, const std::string& request, const Limits& limits,
                                 const KernelTree& tree = {}) const {
    if (operation) return tools::rehearse(*operation, chip, request, limits);
    Program program(dry_run(chip));
    const Problem& problem = workload.problem;
    program.add({program.device(), problem, choose_config(problem, chip, request, limits), tree},
                {});
    return program;
  }

  /// The product, or those of an operation that have launches of their own.
  [[nodiscard]] std::vector<Workload> gemms(const Chip& chip, const std::string& request) const {
    if (!operation) return {workload};
    std::vector<Workload> all;
    const Program program = rehearse(chip, request, workload.limits);
    for (const LaunchPlan& plan : program.products()) {
      all.push_back({.problem = plan.problem(), .limits = workload.limits});
    }
    return all;
  }
};

struct Sheet {
  std::vector<SheetRow> rows;
  std::vector<std::string> ignored_columns;
  std::vector<std::string> skipped_rows;  // their places
  int only_compiled = 0;
};

/// Throws an Error that names the line and the cause if any row is bad, or if there is none.
inline Sheet parse_sheet(std::string_view text, const std::string& file,
                         const Fields& defaults = {}) {
  SheetText cells = split_sheet(text, file, defaults);
  Sheet sheet{{}, std::move(cells.ignored_columns), std::move(cells.skipped_rows)};
  for (Cells& each : cells.rows) {
    if (is_only_compiled(each.fields)) {
      ++sheet.only_compiled;
      continue;
    }
    SheetRow& row = sheet.rows.emplace_back(SheetRow{std::move(each)});
    at_place(row.place, [&] {
      if (!row.read_operation()) row.workload = parse_workload(row.fields);
    });
  }
  if (sheet.rows.empty()) fail("{} has only rows for precompile", file);
  return sheet;
}

inline Sheet read_sheet(const std::filesystem::path& path, const Fields& defaults = {}) {
  return parse_sheet(read_file(path, max_sheet_bytes), path.string(), defaults);
}

// On stderr, since a column may be a misspelling, and a row a product.
inline void note_skipped_rows(const Sheet& sheet) {
  for (const std::string& place : sheet.skipped_rows)
    fmt::print(stderr, "gemmloom: {}: skipping a comment or a total\n", place);
}

inline void note_what_is_ignored(const Sheet& sheet) {
  note_skipped_rows(sheet);
  if (sheet.only_compiled > 0)
    fmt::print(stderr, "gemmloom: skipping {} rows that only precompile uses\n",
               sheet.only_compiled);
  if (sheet.ignored_columns.empty()) return;
  fmt::print(stderr, "gemmloom: ignoring the columns {}\n", fmt::join(sheet.ignored_columns, ", "));
}

}  // namespace gemmloom::tools
