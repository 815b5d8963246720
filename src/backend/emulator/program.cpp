#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "backend/emulator/kernel.hpp"

namespace gemmloom::emulator {
namespace {

/// dlopen takes a path that it has seen for the library that it loaded then, and descriptors are
/// reused. So each load spells its path anew, with a number in redundant separators. The number is
/// random, since another copy of gemmloom in the process would count alike.
std::string fresh_path_of(int descriptor) {
  std::random_device entropy;
  std::string path = "/proc/self/fd/";
  for (u64 bits = u64{entropy()} << 32 | entropy(); bits != 0; bits /= 2)
    path += bits % 2 != 0 ? "./" : "/";
  return path + std::to_string(descriptor);
}

void* symbol(void* library, const std::string& name) {
  void* address = dlsym(library, name.c_str());
  if (address == nullptr) throw Error(fmt::format("the compiled kernel exports no {}", name));
  return address;
}

}  // namespace

Program load_program(std::string_view image, const std::string& name) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const int descriptor = memfd_create("gemmloom-kernel", MFD_CLOEXEC);
  const std::unique_ptr<std::FILE, decltype(close)> file(descriptor < 0 ? nullptr
                                                                        : fdopen(descriptor, "w"));
  if (!file || std::fwrite(image.data(), 1, image.size(), file.get()) != image.size() ||
      std::fflush(file.get()) != 0) {
    throw Error("cannot hold an emulated kernel in memory: " +
                std::generic_category().message(errno));
  }
  void* library = dlopen(fresh_path_of(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(fmt::format("cannot load an emulated kernel: {}", dlerror()));

  return {reinterpret_cast<detail::hooks::Entry>(symbol(library, name)),
          *static_cast<const detail::Footprint*>(symbol(library, "gemmloom_footprint"))};
}

}  // namespace gemmloom::emulator
