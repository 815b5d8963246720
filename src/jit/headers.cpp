#include "jit/headers.hpp"

#include "support/files.hpp"

namespace gemmloom::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_header_bytes = 1 << 20;
constexpr int max_folder_entries = 2000;
constexpr std::string_view kernel_prefix = "gemmloom/kernel/";

Header read_header(std::string name, const fs::path& file) {
  std::string text = read_file(file, max_header_bytes);
  // A byte order mark is legal only at the very start, where #line will go.
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return {std::move(name), file.string(), std::move(text)};
}

/// Puts the folder's headers in place of the built-in ones of the same names.
void overlay(Headers& headers, const fs::path& folder) {
  // With the wrong folder, the built-in kernels would pass for the user's.
  const auto is_replaced = [&](const Header& header) {
    return exists(folder / header.name.substr(kernel_prefix.size()));
  };
  if (std::ranges::none_of(headers, is_replaced))
    fail("{} is not a copy of include/gemmloom/kernel: {}", folder.string(),
         is_directory(folder) ? "it has none of its headers" : "no such folder");
  int entries = 0;
  for (const fs::path& file :
       fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink)) {
    if (++entries > max_folder_entries)
      fail("{} is over the limit of {} files", folder.string(), max_folder_entries);
    const bool hidden = file.filename().string().starts_with('.');  // an editor's lock, say
    if (file.extension() != ".hpp" || hidden) continue;
    const std::string name = (kernel_prefix / file.lexically_relative(folder)).string();
    std::erase_if(headers, [&](const Header& header) { return header.name == name; });
    headers.push_back(read_header(name, file));
  }
  std::ranges::sort(headers, {}, &Header::name);
}

}  // namespace

Headers headers_of(const KernelTree& tree) {
  Headers headers = built_in_headers();
  try {
    if (!tree.kernel_dir.empty()) overlay(headers, tree.kernel_dir);
  } catch (const fs::filesystem_error& error) {
    fail("cannot read {}: {}", tree.kernel_dir.string(), error.code().message());
  }
  if (!tree.pipeline_file.empty()) {
    headers.push_back(read_header("user_pipeline.hpp", tree.pipeline_file));
  }
  return headers;
}

std::string with_origin(std::string_view origin, std::string_view text) {
  std::string literal;
  for (const unsigned char c : origin) {
    const bool plain = c >= ' ' && c != 127 && c != '"' && c != '\\' && c != '?';
    literal += plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return fmt::format("#line 1 \"{}\"\n{}\n", literal, text);
}

}  // namespace gemmloom::jit
