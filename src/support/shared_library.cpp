#include "support/shared_library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom {

SharedLibrary::SharedLibrary(std::initializer_list<std::string> names) {
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (loaded()) return;
    if (!failure_.empty()) continue;
    failure_ = dlerror();
    // The loader blames a file that it found by its path, and a missing dependency by its name.
    absent_ = failure_.starts_with(name + ":");
  }
}

void SharedLibrary::require_loaded() const {
  if (!loaded()) throw Error(fmt::format("cannot load {}", failure_));
}

void* SharedLibrary::symbol(const char* name) const {
  require_loaded();
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    throw Error(fmt::format("{} is too old: it has no {}", file().string(), name));
  }
  return address;
}

std::filesystem::path SharedLibrary::file() const {
  require_loaded();
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, &map);
  return map->l_name;
}

}  // namespace gemmloom
