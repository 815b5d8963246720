// An entry is one file, named by its key: a line "<checksum> <bytes of image>", the image, the log.
#include "jit/compiler.hpp"

#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>
#include <filesystem>
#include <sstream>

#include "support/files.hpp"
#include "support/log.hpp"

namespace gemmloom::jit {
namespace {

namespace fs = std::filesystem;

fs::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

fs::path cache_folder() {
  if (fs::path folder = path_in("GEMMLOOM_CACHE_DIR"); !folder.empty()) return folder;
  if (const fs::path base = path_in("XDG_CACHE_HOME"); !base.empty()) return base / "gemmloom";
  if (const fs::path home = path_in("HOME"); !home.empty()) return home / ".cache/gemmloom";
  fail("there is no cache folder: set GEMMLOOM_CACHE_DIR");
}

/// Covers the key too, so that one entry cannot stand in for another.
std::string checksum(const std::string& key, const Binary& binary) {
  const std::hash<std::string> hash;  // it only finds damage, and a digest takes a millisecond
  return fmt::format("{:x}-{:x}", hash(key + binary.log), hash(binary.image));
}

}  // namespace

std::string digest_of(const std::vector<std::string_view>& parts) {
  boost::uuids::uuid digest{};
  for (const std::string_view part : parts) {
    digest = boost::uuids::name_generator_sha1(digest)(part.data(), part.size());
  }
  return to_string(digest);
}

std::optional<Binary> read_cached(const std::string& key) {
  std::string entry;
  try {
    entry = read_file(cache_folder() / key, max_binary_bytes);
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::size_t body = entry.find('\n') + 1;
  std::istringstream first_line(entry.substr(0, body));
  std::string expected;
  std::size_t image_bytes = 0;
  if (first_line >> expected >> image_bytes && image_bytes <= entry.size() - body) {
    Binary binary{entry.substr(body, image_bytes), entry.substr(body + image_bytes)};
    if (checksum(key, binary) == expected) return binary;
  }
  log_line("cache entry {} is damaged", key);
  return std::nullopt;
}

void write_cached(const std::string& key, const Binary& binary, bool required) {
  try {
    const fs::path folder = cache_folder();
    fs::create_directories(folder);
    replace_file(folder / key, fmt::format("{} {}\n{}{}", checksum(key, binary),
                                           binary.image.size(), binary.image, binary.log));
  } catch (const std::runtime_error& error) {
    if (required)
      fail("the cache cannot keep a kernel (GEMMLOOM_CACHE_DIR moves it): {}", error.what());
    log_line("not cached: {}", error.what());
  }
}

}  // namespace gemmloom::jit
