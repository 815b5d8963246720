// Whole files. Failures throw an Error that names the file and the cause.
#pragma once

#include <filesystem>

#include "support/basics.hpp"

namespace gemmloom {

/// Refuses anything but a regular file of at most `max_bytes`.
std::string read_file(const std::filesystem::path& file, std::size_t max_bytes);

/// Readers see the old contents or the new, never a part; a failure leaves the old.
void replace_file(const std::filesystem::path& file, std::string_view contents);

/// Replaces the file by what `update` makes of its contents, which are empty if it is new. Callers
/// in any thread or process of one machine take turns.
void update_file(const std::filesystem::path& file, std::size_t max_bytes,
                 const std::function<std::string(std::string_view)>& update);

/// A new private folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Writes the file `name` inside, with any folders that lead to it, and returns its path.
  std::filesystem::path add(const std::filesystem::path& name, std::string_view contents);

 private:
  std::filesystem::path path_;
};

}  // namespace gemmloom
