// Tables of text, for a terminal or for Markdown.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemmloom::tools {

/// The first row is the header, and all are as long.
using Table = std::vector<std::vector<std::string>>;

std::string aligned(const Table& table);
/// Cells stay text, whatever they hold.
std::string markdown(const Table& table);
std::string markdown_text(std::string_view text);

}  // namespace gemmloom::tools
