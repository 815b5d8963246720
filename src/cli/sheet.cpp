#include "cli/sheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/tokenizer.hpp>

#include "cli/heights.hpp"
#include "cli/operation.hpp"
#include "cli/text.hpp"
#include "plan/record.hpp"
#include "support/csv.hpp"
#include "support/files.hpp"

namespace gemmloom::cli {
namespace {

constexpr std::size_t max_title_lines = 20;

/// The tokenizer knows escapes, but not CSV's doubled quote: that is rewritten with this byte,
/// which no text holds.
constexpr char escape = '\0';

using Cells = std::vector<std::string>;

/// One line, or several where a quoted cell holds line breaks.
struct Record {
  int line = 1;
  std::string text;
};

std::vector<Record> split_records(std::string_view text, const std::string& file) {
  std::vector<Record> records(1);
  int line = 1;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i);
    if (rest.starts_with("\r\n")) continue;
    const bool line_break = text[i] == '\n' || text[i] == '\r';
    if (line_break) ++line;
    if (line_break && !quoted) {
      records.push_back({line});
    } else if (quoted && rest.starts_with("\"\"")) {
      records.back().text += {escape, text[++i]};
    } else {
      quoted = quoted != (text[i] == '"');
      records.back().text += text[i];
    }
  }
  if (quoted) throw Error(fmt::format("{}:{}: a quote is never closed", file, records.back().line));
  return records;
}

/// Cells keep the blanks around them.
Cells split_cells(const Record& record, char separator) {
  using Separator = boost::escaped_list_separator<char>;
  Cells cells;
  for (const std::string& cell : boost::tokenizer(record.text, Separator(escape, separator, '"'))) {
    cells.push_back(trim(cell).empty() ? "" : cell);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

bool is_known(const std::string& column) {
  const std::vector<Field>& fields = known_fields();
  return column == "group" || column == "name" ||
         std::ranges::find(fields, column, &Field::column) != fields.end();
}

struct Header {
  std::size_t record = 0;
  char separator = ',';
  Cells columns;
};

/// The line and separator that give the most known columns. What comes before is a title.
Header find_header(const std::vector<Record>& records, const std::string& file) {
  Header best;
  std::ptrdiff_t most = 0;
  for (std::size_t i = 0; i < std::min(records.size(), max_title_lines + 1); ++i) {
    for (const char separator : {',', ';', '\t', '|'}) {
      Cells columns = split_cells(records[i], separator);
      for (std::string& column : columns) {
        column = lower_case(trim(column));
        std::ranges::replace_if(
            column, [](char c) { return c == '-' || c == ' '; }, '_');
      }
      const std::ptrdiff_t known = std::ranges::count_if(columns, is_known);
      if (known <= most) continue;
      most = known;
      best = {i, separator, columns};
    }
  }
  if (most == 0) {
    throw Error(fmt::format("{}: no line names the columns; start with one such as 'm,n,k'", file));
  }
  for (const std::string& column : best.columns) {
    if (is_known(column) && std::ranges::count(best.columns, column) > 1) {
      throw Error(fmt::format("{}:{}: there are two columns named {}", file,
                              records[best.record].line, column));
    }
  }
  return best;
}

/// In a file of results, `config` is what was chosen on that day, and not what was asked for.
bool describes_product(const std::string& column, const Cells& columns) {
  return is_known(column) &&
         (column != "config" || std::ranges::count(columns, "format_version") == 0);
}

void read_cells(SheetRow& row, const Cells& cells, const Cells& columns, Ranges ranges) {
  if (cells.size() > columns.size()) {
    throw Error(fmt::format("the row has {} cells, but the header names only {} columns",
                            cells.size(), columns.size()));
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].empty()) continue;
    if (!describes_product(columns[i], columns)) {
      row.others[columns[i]] = trim(cells[i]);
      continue;
    }
    // An expression's blanks are part of its kernel's text, and so of its name in the cache.
    const std::string_view text =
        columns[i] == "expression" ? without_formula_guard(cells[i]) : trim(cells[i]);
    (columns[i] == "group"  ? row.group
     : columns[i] == "name" ? row.name
                            : row.fields[columns[i]]) = text;
  }
  if (row.read_operation()) return;
  row.workload = ranges == Ranges::allowed && row.fields.contains("m")
                     ? workload_at(row.fields, parse_heights(row.fields.at("m"), "m").last)
                     : parse_workload(row.fields);
}

}  // namespace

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
  return operation ? operation->multiply_adds : cli::multiply_adds(workload);
}

std::vector<Workload> SheetRow::gemms(const Chip& chip, const std::string& request) const {
  if (!operation) return {workload};
  std::vector<Workload> all;
  for (const LaunchPlan& plan : rehearse(*operation, chip, request, workload.limits).products) {
    all.push_back({.problem = plan.problem(), .limits = workload.limits});
  }
  return all;
}

Sheet read_sheet(const std::filesystem::path& path, const Fields& defaults, Ranges ranges) {
  const std::string file = path.string();
  std::string text = read_file(path, max_sheet_bytes);
  if (text.find('\0') != std::string::npos) {
    throw Error(fmt::format("{} is not UTF-8 text; save it as CSV in UTF-8", file));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  const std::vector<Record> records = split_records(text, file);
  const Header header = find_header(records, file);

  Sheet sheet;
  for (const std::string& column : header.columns) {
    if (!column.empty() && !is_known(column)) sheet.ignored_columns.push_back(column);
  }
  for (std::size_t i = header.record + 1; i < records.size(); ++i) {
    const Cells cells = split_cells(records[i], header.separator);
    if (cells.empty()) continue;
    SheetRow row{.place = fmt::format("{}:{}", file, records[i].line), .fields = defaults};
    at_place(row.place, [&] { read_cells(row, cells, header.columns, ranges); });
    sheet.rows.push_back(std::move(row));
  }
  if (sheet.rows.empty()) throw Error(fmt::format("{} has no rows below its header", file));
  return sheet;
}

void note_ignored_columns(const Sheet& sheet) {
  if (sheet.ignored_columns.empty()) return;
  fmt::print(stderr, "gemmloom: ignoring the columns {}\n", fmt::join(sheet.ignored_columns, ", "));
}

}  // namespace gemmloom::cli
