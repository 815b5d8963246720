// Builds a kernel for an NVIDIA GPU: a cubin, by NVRTC.
#include <cuda.h>
#include <fmt/core.h>
#include <nvrtc.h>

#include <memory>

#include "gemmloom/gemmloom.hpp"
#include "jit/compiler.hpp"
#include "support/shared_library.hpp"

#define GEMMLOOM_NVRTC(function) GEMMLOOM_IMPORT(library(), function)

namespace gemmloom::jit {
namespace {

const SharedLibrary& library() {
  static const SharedLibrary nvrtc = [] {
    const std::string name = fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000);
    return SharedLibrary{name, GEMMLOOM_CUDA_ROOT "/lib64/" + name};
  }();
  return nvrtc;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  throw Error(fmt::format("NVRTC failed: {}", GEMMLOOM_NVRTC(nvrtcGetErrorString)(result)));
}

std::pair<int, int> version() {
  std::pair<int, int> version;
  check(GEMMLOOM_NVRTC(nvrtcVersion)(&version.first, &version.second));
  return version;
}

/// NVRTC asks the loader for its built-ins by name, which fails for a toolkit that is not on the
/// loader's path unless they are loaded already.
void load_built_ins() {
  const auto [major, minor] = version();
  static const SharedLibrary built_ins{
      library().file().replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor))};
}

std::vector<const char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

Binary compile(const KernelSource& source, const Headers& headers, const Flags& flags) {
  load_built_ins();
  std::vector<std::string> names;
  std::vector<std::string> texts;
  for (const Header& header : headers) {
    names.push_back(header.name);
    texts.push_back(with_origin(header.origin, header.text));
  }
  nvrtcProgram program = nullptr;
  check(GEMMLOOM_NVRTC(nvrtcCreateProgram)(
      &program, source.text.c_str(), (source.name + ".cu").c_str(),
      static_cast<int>(headers.size()), pointers_to(texts).data(), pointers_to(names).data()));
  const auto destroy = GEMMLOOM_NVRTC(nvrtcDestroyProgram);
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);

  const nvrtcResult result = GEMMLOOM_NVRTC(nvrtcCompileProgram)(
      program, static_cast<int>(flags.size()), pointers_to(flags).data());
  Binary binary;
  binary.log =
      fetch(program, GEMMLOOM_NVRTC(nvrtcGetProgramLogSize), GEMMLOOM_NVRTC(nvrtcGetProgramLog));
  std::erase(binary.log, '\0');
  if (result == NVRTC_SUCCESS) {
    binary.image = fetch(program, GEMMLOOM_NVRTC(nvrtcGetCUBINSize), GEMMLOOM_NVRTC(nvrtcGetCUBIN));
  } else if (binary.log.empty()) {
    check(result);
  }
  return binary;
}

}  // namespace

bool nvrtc_available() { return library().loaded(); }

Compiler nvrtc_compiler(const Chip& chip) {
  if (!nvrtc_available()) {
    throw Error(
        fmt::format("GPU kernels are compiled by NVRTC, but libnvrtc.so.{0} cannot be loaded: "
                    "install CUDA {0}, "
                    "or add its library folder to LD_LIBRARY_PATH",
                    CUDA_VERSION / 1000));
  }
  const std::string target = chip.target == detail::Target::sm_90a
                                 ? "sm_90a"
                                 : fmt::format("sm_{}", chip.compute_capability);
  Flags flags{"-std=c++20", "-default-device", "--no-source-include", "--ptxas-options=-v",
              "--gpu-architecture=" + target};
  // A hit in NVRTC's own cache would skip ptxas, and with it the report.
  if (version() >= std::pair(12, 9)) flags.emplace_back("--no-cache");
  return {target, file_version(library().file()), std::move(flags), compile};
}

}  // namespace gemmloom::jit
