#include "verify/sheet.hpp"

#include <fmt/format.h>

#include "operations/precompile.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "verify/operation.hpp"

namespace gemmloom::tools {
bool SheetRow::read_operation() {
  operation = parse_operation(fields);
  if (!operation) return false;
  fields = operation->fields;
  workload = operation->parts.back();
  return true;
}

std::string SheetRow::summary() const {
  return operation ? operation->summary : summary_of(workload.problem);
}

std::string SheetRow::arithmetic() const {
  return operation ? operation->arithmetic : arithmetic_name(workload.problem);
}

double SheetRow::multiply_adds() const {
  return operation ? operation->multiply_adds : tools::multiply_adds(workload);
}

std::vector<Workload> SheetRow::gemms(const Chip& chip, const std::string& request) const {
  if (!operation) return {workload};
  std::vector<Workload> all;
  const Program program = rehearse(*operation, chip, request, workload.limits);
  for (const LaunchPlan& plan : program.products()) {
    all.push_back({.problem = plan.problem(), .limits = workload.limits});
  }
  return all;
}

Sheet read_sheet(const std::filesystem::path& path, const Fields& defaults) {
  return parse_sheet(read_file(path, max_sheet_bytes), path.string(), defaults);
}

Sheet parse_sheet(std::string_view text, const std::string& file, const Fields& defaults) {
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
  if (sheet.rows.empty()) throw Error(fmt::format("{} has only rows for precompile", file));
  return sheet;
}

void note_skipped_rows(const Sheet& sheet) {
  for (const std::string& place : sheet.skipped_rows)
    fmt::print(stderr, "gemmloom: {}: skipping a comment or a total\n", place);
}

void note_what_is_ignored(const Sheet& sheet) {
  note_skipped_rows(sheet);
  if (sheet.only_compiled > 0)
    fmt::print(stderr, "gemmloom: skipping {} rows that only precompile uses\n",
               sheet.only_compiled);
  if (sheet.ignored_columns.empty()) return;
  fmt::print(stderr, "gemmloom: ignoring the columns {}\n", fmt::join(sheet.ignored_columns, ", "));
}

}  // namespace gemmloom::tools
