#include "cli/output_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom::cli {

namespace fs = std::filesystem;

fs::path output_file(const std::string& name, std::string_view what,
                     const std::vector<std::string>& inputs) {
  if (name.empty()) return {};
  fs::path path = fs::weakly_canonical(fs::absolute(name));
  const auto refuse = [&](std::string_view cause) {
    throw Error(fmt::format("cannot write {} to {}: {}", what, name, cause));
  };
  if (fs::exists(path)) {
    if (!fs::is_regular_file(path)) refuse("it is not a regular file");
    for (const std::string& input : inputs) {
      if (fs::exists(input) && fs::equivalent(path, input))
        refuse("it is the sheet, or another input; choose another name");
    }
    if (access(path.c_str(), W_OK) != 0) refuse("it is read-only");
  }
  if (!fs::is_directory(path.parent_path()) || access(path.parent_path().c_str(), W_OK) != 0) {
    refuse("its folder is missing or read-only");
  }
  return path;
}

}  // namespace gemmloom::cli
