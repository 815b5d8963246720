#include "measure/table.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gemmloom::tools {

std::string aligned(const Table& table) {
  std::vector<std::size_t> widths(table.front().size());
  for (const auto& cells : table) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (const auto& cells : table) {
    for (std::size_t i = 0; i + 1 < cells.size(); ++i) {
      text += fmt::format("{:<{}}  ", cells[i], widths[i]);
    }
    text += cells.back() + '\n';
  }
  return text;
}

std::string markdown_text(std::string_view text) {
  constexpr std::string_view markup = "\\`*_[]<>|&~#@$!";
  std::string escaped;
  for (const char c : text) {
    if (markup.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c == '\n' || c == '\r' ? ' ' : c;
  }
  return escaped;
}

std::string markdown(const Table& table) {
  std::string text;
  for (const auto& cells : table) {
    for (const std::string& cell : cells) text += fmt::format("| {} ", markdown_text(cell));
    text += "|\n";
    if (&cells != &table.front()) continue;
    for (std::size_t i = 0; i < cells.size(); ++i) text += "|---";
    text += "|\n";
  }
  return text;
}

}  // namespace gemmloom::tools
