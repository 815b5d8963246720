#include "support/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

namespace gemmloom {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot(std::string_view verb, const fs::path& file, std::string_view cause) {
  fail("cannot {} {}: {}", verb, file.string(), cause);
}

std::error_code last_error() { return {errno, std::generic_category()}; }

class LockedFile {
 public:
  LockedFile(const fs::path& file, int flags)
      : descriptor(open(file.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor < 0) cannot("write", file, last_error().message());
    while (flock(descriptor, LOCK_EX) != 0) {
      const std::error_code error = last_error();
      if (error == std::errc::interrupted) continue;
      close(descriptor);
      cannot("lock", file, error.message());
    }
  }
  ~LockedFile() {
    flock(descriptor, LOCK_UN);  // closing would not do, if a child was forked meanwhile
    close(descriptor);
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;

  const int descriptor;
};

}  // namespace

std::string read_file(const fs::path& file, std::size_t max_bytes) {
  std::error_code error;
  if (!fs::is_regular_file(file, error)) {
    cannot("read", file, error ? error.message() : "it is not a regular file");
  }
  std::ifstream in(file, std::ios::binary | std::ios::ate);
  if (!in) cannot("read", file, last_error().message());
  const std::streamoff bytes = in.tellg();
  if (static_cast<std::size_t>(bytes) > max_bytes) {
    cannot("read", file, fmt::format("it is over the limit of {} bytes", max_bytes));
  }
  std::string contents(bytes, '\0');
  if (!in.seekg(0).read(contents.data(), bytes)) cannot("read", file, "it ended early");
  return contents;
}

void replace_file(const fs::path& file, std::string_view contents) {
  // Process numbers can repeat between machines that share a folder.
  std::random_device random;
  const fs::path draft = file.parent_path() / fmt::format(".{:08x}{:08x}.part", random(), random());
  std::ofstream out(draft, std::ios::binary);
  out << contents;
  out.close();
  std::error_code error;
  if (out) {
    fs::rename(draft, file, error);
    if (!error) return;
  } else {
    error = last_error();
  }
  std::error_code ignored;
  fs::remove(draft, ignored);
  cannot("write", file, error.message());
}

void update_file(const fs::path& file, std::size_t max_bytes,
                 const std::function<std::string(std::string_view)>& update) {
  // A lock on the file itself would go when it is replaced.
  const LockedFile folder(fs::absolute(file).parent_path(), O_RDONLY);
  const fs::file_status before = fs::status(file);
  const std::string contents = update(fs::exists(before) ? read_file(file, max_bytes) : "");
  if (contents.size() > max_bytes) {
    cannot("write", file, fmt::format("it would pass the limit of {} bytes", max_bytes));
  }
  replace_file(file, contents);
  if (fs::exists(before)) fs::permissions(file, before.permissions());
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string name = fs::temp_directory_path(error) / "gemmloom-XXXXXX";
  if (!error && mkdtemp(name.data()) == nullptr) error = last_error();
  if (error) cannot("make", "a temporary folder (set TMPDIR)", error.message());
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TemporaryFolder::add(const fs::path& name, std::string_view contents) {
  fs::path file = path_ / name;
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error) cannot("make", file.parent_path(), error.message());
  replace_file(file, contents);
  return file;
}

}  // namespace gemmloom
