// Where a command will write. It is checked at the start, not after minutes of work.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gemmloom::cli {

/// The file that `name` leads to, or no path if it is empty. Throws an Error that mentions `what`
/// if it cannot be written, or is one of the `inputs`.
std::filesystem::path output_file(const std::string& name, std::string_view what,
                                  const std::vector<std::string>& inputs);

}  // namespace gemmloom::cli
