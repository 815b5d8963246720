#include "problem/sheet.hpp"

#include "support/csv.hpp"
#include "support/text.hpp"

namespace gemmloom {
namespace {

constexpr std::size_t max_title_lines = 20;

using Texts = std::vector<std::string>;

bool is_known(const std::string& column) {
  const auto found = std::ranges::find(known_fields(), column, &Field::column);
  return column == "group" || column == "name" ||
         (found != known_fields().end() && !found->is(Field::key_only));
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

bool is_number(std::string_view cell) {
  return !trim(cell).empty() &&
         trim(cell).find_first_not_of("0123456789") == std::string_view::npos;
}

Texts as_columns(Texts cells) {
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
  Texts columns;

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
      Texts columns = as_columns(records[i].cells);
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
      if (std::ranges::count_if(record.cells, is_number) >= (below_a_header ? 1 : 3))
        fail(
            "{}:{}: this looks like a row, but lies above the header on line {}: keep "
            "one header, at the top",
            file, record.line, header.line);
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
  if (header.columns.empty())
    fail("{}: no line names the columns; start with one such as 'm,n,k'", file);
  at_place(fmt::format("{}:{}", file, header.line), [&] {
    std::set<std::string_view> seen;
    for (const std::string& column : header.columns) {
      if (is_known(column) && !seen.insert(column).second)
        fail("there are two columns named {}", column);
    }
    for (const auto& [theirs, ours] : foreign_columns) {
      if (header.has(theirs))
        fail(
            "the column {} is another tool's, and ignoring it would change the "
            "product: say it in a column named {}",
            theirs, ours);
    }
  });
  check_title(text, header, file);
  return header;
}

/// A comment, or a spreadsheet's sums.
bool is_remark(const Texts& cells) {
  const std::string_view first = trim(*std::ranges::find_if_not(cells, &std::string::empty));
  if (first.starts_with('#') && !is_number(first.substr(1, 1))) return true;
  return std::ranges::any_of(cells, [](const std::string& cell) {
    const std::string word = lower_case(trim(cell.substr(0, cell.find_last_not_of(": ") + 1)));
    return word == "total" || word == "totals" || word == "subtotal" || word == "grand total" ||
           word == "average";
  });
}

void check_quotes(const Record& record, const Header& header) {
  if (record.unclosed) fail("a quote is never closed");
  for (std::size_t i = 0; i < std::min(record.cells.size(), header.columns.size()); ++i) {
    const std::string& cell = record.cells[i];
    if (cell.find('\n') != std::string::npos && header.columns[i] != "expression" &&
        !header.of_results() &&
        std::ranges::count(cell, header.separator) >=
            std::max<std::ptrdiff_t>(std::ssize(header.columns) - 1, 1))
      fail("a quoted cell runs over what look like other rows: close its quote");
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

void read_cells(Cells& row, const Texts& cells, const Header& header) {
  const Texts& columns = header.columns;
  if (cells.size() > columns.size())
    fail("the row has {} cells, but the header names only {} columns", cells.size(),
         columns.size());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].empty()) continue;
    if (!header.describes_product(columns[i])) {
      if (!header.has("dtype") && !row.fields.contains("dtype") && names_a_type(trim(cells[i])))
        fail("the column '{}' holds the type {}, but would be ignored: name it dtype", columns[i],
             trim(cells[i]));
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
}

}  // namespace

SheetText split_sheet(std::string_view text, const std::string& file, const Fields& defaults) {
  if (text.find('\0') != std::string::npos)
    fail("{} is not UTF-8 text; save it as CSV in UTF-8", file);
  text = without_byte_order_mark(text);
  const Header header = find_header(text, file);
  SheetText sheet;
  for (const std::string& column : header.columns) {
    if (!column.empty() && !is_known(column)) sheet.ignored_columns.push_back(column);
  }
  const std::vector<Record> records = split_records(text, header.separator);
  for (const Record& record : std::span(records).subspan(header.record + 1)) {
    Cells row{.place = fmt::format("{}:{}", file, record.line), .fields = defaults};
    at_place(row.place, [&] { check_quotes(record, header); });
    if (record.cells.empty()) continue;
    // Results have a row's labels as they were given, and no sums but a spreadsheet's.
    if (is_remark(header.of_results() ? Texts{record.cells[0] + ' '} : record.cells)) {
      sheet.skipped_rows.push_back(row.place);
      continue;
    }
    at_place(row.place, [&] { read_cells(row, record.cells, header); });
    sheet.rows.push_back(std::move(row));
  }
  if (sheet.rows.empty()) fail("{} has no rows below its header", file);
  return sheet;
}

bool holds_results(std::string_view text) {
  return best_header(without_byte_order_mark(text)).of_results();
}

}  // namespace gemmloom
