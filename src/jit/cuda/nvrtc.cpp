// Builds a kernel for an NVIDIA GPU: a cubin, by NVRTC.
#include <cuda.h>
#include <nvrtc.h>

#include <sstream>

#include "jit/compiler.hpp"
#include "support/shared_library.hpp"

/// Not remembered, since the next library has its own.
#define GEMMLOOM_IMPORT_FROM(library, function) \
  reinterpret_cast<decltype(&(function))>((library).symbol(#function))
#define GEMMLOOM_NVRTC(function) GEMMLOOM_IMPORT(library(), function)

namespace gemmloom::jit {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

using Version = std::pair<int, int>;

/// The first with the "C" constraint in asm.
constexpr Version oldest_version{12, 5};

/// The newest major version of CUDA whose code the driver loads. Asking does not start it.
std::optional<int> driver_major() {
  const SharedLibrary driver{"libcuda.so.1"};
  int version = 0;
  if (driver.loaded()) GEMMLOOM_IMPORT_FROM(driver, cuDriverGetVersion)(&version);
  return version > 0 ? std::optional(version / 1000) : std::nullopt;
}

/// Best first. The functions that we call are the same in CUDA 12 and 13.
std::vector<std::string> candidates() {
  if (const std::string file = variable("GEMMLOOM_NVRTC"); !file.empty()) return {file};
  std::vector<std::string> all;
  std::istringstream wheels(variable("GEMMLOOM_NVRTC_WHEELS"));
  for (std::string file; std::getline(wheels, file);) all.push_back(file);
  const std::string home = variable("CUDA_HOME");
  for (const int major : {CUDA_VERSION / 1000, CUDA_VERSION < 13000 ? 13 : 12}) {
    const std::string name = fmt::format("libnvrtc.so.{}", major);
    all.insert(all.end(), {name, (home.empty() ? "/usr/local/cuda" : home) + "/lib64/" + name,
                           GEMMLOOM_CUDA_ROOT "/lib64/" + name});
  }
  return all;
}

/// The first NVRTC that suits both us and the driver.
struct Choice {
  std::optional<SharedLibrary> library;
  Version version;
  std::string failure;  // of the first that exists, or else of the first

  Choice() {
    const std::optional<int> driver = driver_major();
    bool any_exists = false;
    for (const std::string& name : candidates()) {
      const SharedLibrary found{name};
      const std::string fault = why_unfit(found, driver);
      if (fault.empty()) {
        library = found;
        return;
      }
      if (failure.empty() || (!any_exists && !found.absent())) failure = fault;
      any_exists = any_exists || !found.absent();
    }
  }

 private:
  std::string why_unfit(const SharedLibrary& found, std::optional<int> driver) {
    if (!found.loaded()) return "it cannot be loaded: " + found.failure();
    GEMMLOOM_IMPORT_FROM(found, nvrtcVersion)(&version.first, &version.second);
    const std::string what =
        fmt::format("{} is NVRTC {}.{}", found.file().string(), version.first, version.second);
    if (version < oldest_version) return what + ", which is too old";
    if (version.first <= driver.value_or(version.first)) return {};
    return fmt::format("{}, but the driver loads only code from CUDA {}", what, *driver);
  }
};

const Choice& choice() {
  static const Choice made;
  return made;
}

const SharedLibrary& library() { return choice().library.value(); }

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  fail("NVRTC failed: {}", GEMMLOOM_NVRTC(nvrtcGetErrorString)(result));
}

/// Code runs on later chips of its major version, so an NVRTC that is older than the chip will do.
std::string target_for(const Chip& chip) {
  if (chip.target == Target::sm_90a) return "sm_90a";
  int count = 0;
  check(GEMMLOOM_NVRTC(nvrtcGetNumSupportedArchs)(&count));
  std::vector<int> known(count);
  check(GEMMLOOM_NVRTC(nvrtcGetSupportedArchs)(known.data()));
  for (int capability = chip.compute_capability; capability / 10 == chip.compute_capability / 10;
       --capability) {
    if (std::ranges::count(known, capability) > 0) return fmt::format("sm_{}", capability);
  }
  fail("{} cannot compile for sm_{}: install a newer NVRTC", library().file().string(),
       chip.compute_capability);
}

/// NVRTC asks the loader for its built-ins by name, which fails for a toolkit that is not on the
/// loader's path unless they are loaded already.
void load_built_ins() {
  const auto [major, minor] = choice().version;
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

bool nvrtc_available() { return choice().library.has_value(); }

Compiler nvrtc_compiler(const Chip& chip) {
  if (!nvrtc_available())
    fail(
        "GPU kernels are compiled by NVRTC, but {}. Install NVIDIA's wheel of NVRTC or a CUDA "
        "toolkit, of 12.5 or later, or set GEMMLOOM_NVRTC to the path of a libnvrtc.so",
        choice().failure);
  const auto [major, minor] = choice().version;
  const std::string target = target_for(chip);
  Flags flags{"-std=c++20", "-default-device", "--no-source-include", "--ptxas-options=-v",
              "--gpu-architecture=" + target};
  // A hit in NVRTC's own cache would skip ptxas, and with it the report.
  if (choice().version >= Version(12, 9)) flags.emplace_back("--no-cache");
  // Neither its path nor its date: a cache made on one machine must serve on another. The size
  // tells apart the patch releases, which NVRTC does not report.
  return {target, fmt::format("NVRTC {}.{} {}", major, minor, file_size(library().file())),
          std::move(flags), compile};
}

}  // namespace gemmloom::jit
