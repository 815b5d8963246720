// Vendors' libraries are opened at run time, so that gemmloom loads where they are absent.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <filesystem>
#include <initializer_list>

#include "support/basics.hpp"

namespace gemmloom {

/// Never closed: threads and exit handlers may still be inside it.
class SharedLibrary {
 public:
  /// Opens the first of `names` that the loader accepts, if any.
  SharedLibrary(std::initializer_list<std::string> names) {
    for (const std::string& name : names) {
      handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
      if (loaded()) return;
      const std::string failure = dlerror();
      // The loader blames a file that it found by its path, and a missing dependency by its name.
      const bool absent =
          name.starts_with('/') ? access(name.c_str(), F_OK) != 0 : failure.starts_with(name + ":");
      if (failure_.empty() || (absent_ && !absent)) {
        failure_ = failure;
        absent_ = absent;
      }
    }
  }

  [[nodiscard]] bool loaded() const { return handle_ != nullptr; }
  /// Whether no name was found at all, as against found and broken.
  [[nodiscard]] bool absent() const { return !loaded() && absent_; }
  /// The loader's reason, if not loaded.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  /// Both throw an Error with the loader's reason.
  [[nodiscard]] void* symbol(const char* name) const {
    require_loaded();
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail("{} is too old: it has no {}", file().string(), name);
    return address;
  }

  [[nodiscard]] std::filesystem::path file() const {
    require_loaded();
    link_map* map = nullptr;
    dlinfo(handle_, RTLD_DI_LINKMAP, &map);
    return map->l_name;
  }

 private:
  void require_loaded() const {
    if (!loaded()) fail("cannot load {}", failure_);
  }

  void* handle_ = nullptr;
  std::string failure_;
  bool absent_ = false;
};

}  // namespace gemmloom

#define GEMMLOOM_QUOTE(name) #name

/// The function called `name` from `library`, looked up once.
#define GEMMLOOM_IMPORT_AS(library, Pointer, name)                                 \
  ([] {                                                                            \
    static const auto address = reinterpret_cast<Pointer>((library).symbol(name)); \
    return address;                                                                \
  }())

/// The same, with the type, and any _v2 in the name, from the vendor's header.
#define GEMMLOOM_IMPORT(library, function) \
  GEMMLOOM_IMPORT_AS(library, decltype(&(function)), GEMMLOOM_QUOTE(function))
