#include "verify/sheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "plan/record.hpp"
#include "support/csv.hpp"
#include "support/files.hpp"
#include "verify/operation.hpp"
#include "workload/field_values.hpp"
#include "workload/heights.hpp"
#include "workload/records.hpp"
#include "workload/text.hpp"

namespace gemmloom::tools {
namespace {

constexpr std::size_t max_title_lines = 20;

using Cells = std::vector<std::string>;

bool is_known(const std::string& column) {
  const std::vector<Field>& fields = known_fields();
  return column == "group" || column == "name" ||
         std::ranges::find(fields, column, &Field::column) != fields.end();
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

bool is_number(std::string_view cell) {
  return !trim(cell).empty() &&
         trim(cell).find_first_not_of("0123456789") == std::string_view::npos;
}

Cells as_columns(Cells cells) {
  for (std::string& column : cells) {
    column = lower_case(trim(column));
    std::ranges::replace_if(
        column, [](char c) { return c == '-' || c == ' '; }, '_');
  }
  return cells;
}

struct Header {
  std::size_t record = 0;
  int line = 0;
  char separator = ',';
  Cells columns;

  [[nodiscard]] bool has(std::string_view column) const {
    return std::ranges::count(columns, column) > 0;
  }
  [[nodiscard]] bool of_results() const { return has("format_version"); }

  /// In a file of results, `config` is what was chosen on that day, and not what was asked for.
  [[nodiscard]] bool describes_product(const std::string& column) const {
    return is_known(column) && (column != "config" || !of_results());
  }
};

constexpr std::array separators{',', ';', '\t', '|'};

/// The line and separator that give the most known columns, if any does.
Header best_header(std::string_view text) {
  Header best;
  std::ptrdiff_t most = 0;
  for (const char separator : separators) {
    const std::vector<Record> records = split_records(text, separator, max_title_lines + 1);
    for (std::size_t i = 0; i < records.size(); ++i) {
      Cells columns = as_columns(records[i].cells);
      const std::ptrdiff_t known = std::ranges::count_if(columns, is_known);
      if (known < most || known == 0 || (known == most && records[i].line >= best.line)) continue;
      most = known;
      best = {i, records[i].line, separator, std::move(columns)};
    }
  }
  return best;
}

/// What comes before the header is a title, so it must not be rows.
void check_title(std::string_view text, const Header& header, const std::string& file) {
  for (const char separator : separators) {
    bool below_a_header = false;
    for (const Record& record : split_records(text, separator, header.record)) {
      if (record.line >= header.line || (!record.cells.empty() && record.cells[0].starts_with('#')))
        continue;
      if (std::ranges::count_if(record.cells, is_number) >= (below_a_header ? 1 : 3)) {
        throw Error(
            fmt::format("{}:{}: this looks like a row, but lies above the header on line {}: keep "
                        "one header, at the top",
                        file, record.line, header.line));
      }
      below_a_header |= std::ranges::any_of(as_columns(record.cells), is_known);
    }
  }
}

/// Other libraries' tools say with these what their product is. Ignoring one would change it.
constexpr std::pair<std::string_view, std::string_view> foreign_columns[] = {
    {"transa", "layout"},
    {"transb", "layout"},
    {"trans_a", "layout"},
    {"trans_b", "layout"},
    {"a_type", "dtype"},
    {"b_type", "b_dtype"},
    {"c_type", "out_dtype"},
    {"d_type", "out_dtype"},
    {"compute_type", "precision"},
    {"batch_count", "batch"},
    {"activation_type", "activation"},
    {"bias_vector", "bias"}};

Header find_header(std::string_view text, const std::string& file) {
  Header header = best_header(text);
  if (header.columns.empty()) {
    throw Error(fmt::format("{}: no line names the columns; start with one such as 'm,n,k'", file));
  }
  at_place(fmt::format("{}:{}", file, header.line), [&] {
    std::set<std::string_view> seen;
    for (const std::string& column : header.columns) {
      if (is_known(column) && !seen.insert(column).second)
        throw Error(fmt::format("there are two columns named {}", column));
    }
    for (const auto& [theirs, ours] : foreign_columns) {
      if (header.has(theirs))
        throw Error(
            fmt::format("the column {} is another tool's, and ignoring it would change the "
                        "product: say it in a column named {}",
                        theirs, ours));
    }
  });
  check_title(text, header, file);
  return header;
}

/// A comment, or a spreadsheet's sums.
bool is_remark(const Cells& cells) {
  const std::string_view first = trim(*std::ranges::find_if_not(cells, &std::string::empty));
  if (first.starts_with('#') && !is_number(first.substr(1, 1))) return true;
  return std::ranges::any_of(cells, [](const std::string& cell) {
    const std::string word = lower_case(trim(cell.substr(0, cell.find_last_not_of(": ") + 1)));
    return word == "total" || word == "totals" || word == "subtotal" || word == "grand total" ||
           word == "average";
  });
}

void check_quotes(const Record& record, const Header& header) {
  if (record.unclosed) throw Error("a quote is never closed");
  for (std::size_t i = 0; i < std::min(record.cells.size(), header.columns.size()); ++i) {
    const std::string& cell = record.cells[i];
    if (cell.find('\n') != std::string::npos && header.columns[i] != "expression" &&
        !header.of_results() &&
        std::ranges::count(cell, header.separator) >=
            std::max<std::ptrdiff_t>(std::ssize(header.columns) - 1, 1))
      throw Error("a quoted cell runs over what look like other rows: close its quote");
  }
}

/// Where commas separate no cells, they may be decimal points. 1,000 has two readings, except in
/// results.
std::string with_decimal_point(std::string number, const Header& header) {
  const std::size_t comma = number.find(',');
  if (comma == std::string::npos) return number;
  const bool may_be_thousands =
      number.size() == comma + 4 && number.find_first_of("123456789") < comma;
  if (header.of_results() || (header.separator != ',' && !may_be_thousands)) number[comma] = '.';
  return number;
}

void read_cells(SheetRow& row, const Cells& cells, const Header& header, Ranges ranges) {
  const Cells& columns = header.columns;
  if (cells.size() > columns.size()) {
    throw Error(fmt::format("the row has {} cells, but the header names only {} columns",
                            cells.size(), columns.size()));
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].empty()) continue;
    if (!header.describes_product(columns[i])) {
      if (!header.has("dtype") && !row.fields.contains("dtype") && names_a_type(trim(cells[i]))) {
        throw Error(
            fmt::format("the column '{}' holds the type {}, but would be ignored: name it dtype",
                        columns[i], trim(cells[i])));
      }
      row.others[columns[i]] = trim(cells[i]);
      continue;
    }
    // An expression's blanks are part of its key in a tuning file.
    std::string text(columns[i] == "expression" ? without_formula_guard(cells[i]) : trim(cells[i]));
    if (columns[i] == "alpha" || columns[i] == "beta") text = with_decimal_point(text, header);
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
  return operation ? operation->multiply_adds : tools::multiply_adds(workload);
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
  return parse_sheet(read_file(path, max_sheet_bytes), path.string(), defaults, ranges);
}

Sheet parse_sheet(std::string_view text, const std::string& file, const Fields& defaults,
                  Ranges ranges) {
  if (text.find('\0') != std::string::npos) {
    throw Error(fmt::format("{} is not UTF-8 text; save it as CSV in UTF-8", file));
  }
  text = without_byte_order_mark(text);
  const Header header = find_header(text, file);
  Sheet sheet;
  for (const std::string& column : header.columns) {
    if (!column.empty() && !is_known(column)) sheet.ignored_columns.push_back(column);
  }
  const std::vector<Record> records = split_records(text, header.separator);
  for (const Record& record : std::span(records).subspan(header.record + 1)) {
    SheetRow row{.place = fmt::format("{}:{}", file, record.line), .fields = defaults};
    at_place(row.place, [&] { check_quotes(record, header); });
    if (record.cells.empty()) continue;
    // Results have a row's labels as they were given, and no sums but a spreadsheet's.
    if (is_remark(header.of_results() ? Cells{record.cells[0] + ' '} : record.cells)) {
      sheet.skipped_rows.push_back(row.place);
      continue;
    }
    at_place(row.place, [&] { read_cells(row, record.cells, header, ranges); });
    sheet.rows.push_back(std::move(row));
  }
  if (sheet.rows.empty()) throw Error(fmt::format("{} has no rows below its header", file));
  return sheet;
}

bool holds_results(std::string_view text) {
  return best_header(without_byte_order_mark(text)).of_results();
}

void note_skipped_rows(const Sheet& sheet) {
  for (const std::string& place : sheet.skipped_rows)
    fmt::print(stderr, "gemmloom: {}: skipping a comment or a total\n", place);
}

void note_what_is_ignored(const Sheet& sheet) {
  note_skipped_rows(sheet);
  if (sheet.ignored_columns.empty()) return;
  fmt::print(stderr, "gemmloom: ignoring the columns {}\n", fmt::join(sheet.ignored_columns, ", "));
}

}  // namespace gemmloom::tools
