#include "support/csv.hpp"

#include <utility>

#include "support/text.hpp"

namespace gemmloom {

std::vector<Record> split_records(std::string_view text, char separator, std::size_t most) {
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
