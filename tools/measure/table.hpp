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

/// What differs between two configurations: "stages 4 to 5, split_k none to 2".
std::string settings_changed(std::string_view before, std::string_view after);

}  // namespace gemmloom::tools
