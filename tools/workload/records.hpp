// Splits CSV text into records, as spreadsheets do.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemmloom::tools {

/// One line, or several where a quoted cell holds line breaks.
struct Record {
  int line = 1;
  /// They keep the blanks around them. Empty ones at the end are left out.
  std::vector<std::string> cells{};
  bool unclosed = false;  // its last quote runs to the end of the text
};

/// A quote is special only at the start of a cell, so that 24" is text. It stops after `most`.
std::vector<Record> split_records(std::string_view text, char separator, std::size_t most = -1);

}  // namespace gemmloom::tools
