// Tables of text, for a terminal or for Markdown.
#pragma once

#include "support/basics.hpp"
#include "support/text.hpp"

namespace gemmloom::tools {

/// The first row is the header, and all are as long.
using Table = std::vector<std::vector<std::string>>;

inline std::string aligned(const Table& table) {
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

inline std::string markdown_text(std::string_view text) {
  constexpr std::string_view markup = "\\`*_[]<>|&~#@$!";
  std::string escaped;
  for (const char c : text) {
    if (markup.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c == '\n' || c == '\r' ? ' ' : c;
  }
  return escaped;
}

/// Cells stay text, whatever they hold.
inline std::string markdown(const Table& table) {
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

/// What differs between two configurations: "stages 4 to 5, split_k none to 2".
inline std::string settings_changed(std::string_view before, std::string_view after) {
  std::map<std::string, std::array<std::string, 2>> values;
  for (const std::size_t side : {0, 1}) {
    for (const std::string& setting : split_list(side == 0 ? before : after)) {
      const std::vector<std::string> parts = split_list(setting, '=');
      values.try_emplace(parts.front(), std::array<std::string, 2>{"none", "none"})
          .first->second.at(side) = parts.back();
    }
  }
  std::vector<std::string> changes;
  for (const auto& [key, value] : values) {
    if (!key.empty() && value[0] != value[1])
      changes.push_back(fmt::format("{} {} to {}", key, value[0], value[1]));
  }
  return fmt::format("{}", fmt::join(changes, ", "));
}

}  // namespace gemmloom::tools
