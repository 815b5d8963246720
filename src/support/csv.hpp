// Text as a cell of a CSV file that a spreadsheet may open.
#pragma once

#include "support/basics.hpp"
#include "support/text.hpp"

namespace gemmloom {

/// Whether, after any apostrophes, `text` starts as a formula does.
inline bool looks_like_formula(std::string_view text) {
  const std::size_t first = text.find_first_not_of('\'');
  return first != std::string_view::npos && text.find_first_of("=+-@\t\r") == first;
}

/// Quoted if need be. An apostrophe goes before what a spreadsheet would run.
inline std::string csv_cell(std::string_view text) {
  std::string cell = looks_like_formula(text) ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return text.find_first_of(",;\"\t\r\n") == std::string_view::npos ? cell : '"' + cell + '"';
}

/// Takes off the apostrophe that csv_cell adds.
inline std::string_view without_formula_guard(std::string_view text) {
  return text.starts_with('\'') && looks_like_formula(text) ? text.substr(1) : text;
}

/// One line, or several where a quoted cell holds line breaks.
struct Record {
  int line = 1;
  /// They keep the blanks around them. Empty ones at the end are left out.
  std::vector<std::string> cells{};
  bool unclosed = false;  // its last quote runs to the end of the text
};

/// A quote is special only at the start of a cell, so that 24" is text. It stops after `most`.
inline std::vector<Record> split_records(std::string_view text, char separator,
                                         std::size_t most = -1) {
  std::vector<Record> records;
  Record record;
  std::string cell;
  int line = 1;
  bool quoted = false, blank = true;
  const auto end_cell = [&] {
    record.cells.push_back(trim(cell).empty() ? "" : cell);
    cell.clear();
    blank = true;
  };
  const auto end_record = [&] {
    end_cell();
    while (!record.cells.empty() && record.cells.back().empty()) record.cells.pop_back();
    record.unclosed = quoted;
    records.push_back(std::exchange(record, {line}));
  };
  for (std::size_t i = 0; i < text.size() && records.size() < most; ++i) {
    if (text.substr(i, 2) == "\r\n") continue;
    const char c = text[i] == '\r' ? '\n' : text[i];
    if (c == '\n') ++line;
    if (quoted && text.substr(i, 2) == "\"\"") {
      cell += text[++i];
    } else if (c == '"' && (quoted || blank)) {
      if (!quoted) cell.clear();
      quoted = !quoted;
      blank = false;
    } else if (!quoted && (c == '\n' || c == separator)) {
      c == '\n' ? end_record() : end_cell();
    } else {
      cell += c;
      blank = blank && (c == ' ' || c == '\t');
    }
  }
  if (records.size() < most) end_record();
  return records;
}

}  // namespace gemmloom
