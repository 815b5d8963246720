#include <atomic>

#include "problem/sheet.hpp"
#include "support/csv.hpp"
#include "support/files.hpp"
#include "support/memo.hpp"
#include "support/text.hpp"

namespace gemmloom {
namespace {

std::vector<std::string> columns_of(std::string_view header, std::string_view file) {
  std::vector<std::string> columns;
  for (const Field& field : known_fields()) {
    if (field.is(Field::recorded)) columns.push_back(field.column);
  }
  if (header.empty()) return columns;
  columns = split_list(header);
  const auto is_field = [](const std::string& column) {
    return std::ranges::count(known_fields(), column, &Field::column) > 0;
  };
  if (std::ranges::count(columns, "residual_offset") == 0 ||
      !std::ranges::all_of(columns, is_field))
    fail("{} holds something other than a recording: name a new file", file);
  return columns;
}

/// The header gains any column that the row needs, so an earlier release's recording can grow.
std::string with_row(std::string_view sheet, const Fields& row, std::string_view file) {
  const std::size_t header_end = std::min(sheet.find_first_of("\r\n"), sheet.size());
  std::vector<std::string> columns = columns_of(sheet.substr(0, header_end), file), cells;
  for (const auto& field : row) {
    if (std::ranges::count(columns, field.first) == 0) columns.push_back(field.first);
  }
  for (const std::string& column : columns)
    cells.push_back(row.contains(column) ? csv_cell(row.at(column)) : "");
  while (cells.back().empty()) cells.pop_back();
  const std::string line = fmt::format("\n{}\n", fmt::join(cells, ","));
  if (sheet.find(line) != std::string_view::npos) return std::string(sheet);
  const std::string_view rows = sheet.substr(header_end);
  std::string longer = fmt::format("{}{}{}", fmt::join(columns, ","), rows,
                                   line.substr(rows.ends_with('\n') ? 1 : 0));
  if (longer.size() < max_sheet_bytes) return longer;
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    fmt::print(stderr, "gemmloom: {} is full at {} bytes: no more products are recorded\n", file,
               max_sheet_bytes);
  }
  return std::string(sheet);
}

}  // namespace

void record(const std::function<Fields()>& row) {
  const char* file = std::getenv("GEMMLOOM_RECORD");
  if (file == nullptr || *file == '\0') return;
  static auto& written = *new Memo<std::pair<std::string, Fields>, bool>;
  const Fields fields = row();
  at_place("GEMMLOOM_RECORD", [&] {
    written.get({file, fields}, [&] {
      update_file(std::filesystem::weakly_canonical(file), max_sheet_bytes,
                  [&](std::string_view sheet) { return with_row(sheet, fields, file); });
      return true;
    });
  });
}

}  // namespace gemmloom
