// The command, on made-up drivers.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <regex>
#include <set>

#include "jit/compile.hpp"
#include "support/environment.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;

/// A driver that only fails to start.
std::string driver_answering(int result) {
  return jit::compile_for_emulator({"driver", R"(
#pragma GCC visibility push(default)
extern "C" {
int cuGetErrorName(int, const char** text) { return *text = "MADE_UP", 0; }
int cuGetErrorString(int, const char** text) { return *text = "a made-up fault", 0; }
int cuInit(unsigned) { return )" + std::to_string(result) +
                                                  "; }\n}"})
      .image;
}

ProgramResult run_with(const std::string& driver, const std::vector<std::string>& flags = {}) {
  TemporaryFolder folder;
  folder.add("libcuda.so.1", driver);
  const ScopedVariable path("LD_LIBRARY_PATH", folder.path());
  const ScopedVariable no_amd_gpu("HIP_VISIBLE_DEVICES", "-1");
  std::vector<std::string> arguments{"run", "-m", "8", "-n", "8", "-k", "8"};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  return run_program(GEMMLOOM_COMMAND, arguments);
}

TEST(OpenDevice, EmulatesWhenTheDriverHasNoGpuOrIsAStub) {
  for (const int no_device_or_stub : {100, 34}) {
    const ProgramResult result = run_with(driver_answering(no_device_or_stub));
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.output, HasSubstr("emulator"));
    EXPECT_THAT(result.output, HasSubstr("the NVIDIA driver finds no GPU, and the HIP runtime"));
  }
}

TEST(OpenDevice, ABrokenDriverIsAnError) {
  const std::string mismatched = driver_answering(803);
  for (const std::string& driver : {mismatched, std::string("not a library")}) {
    const ProgramResult result = run_with(driver);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.output, HasSubstr("driver is broken"));
  }
  EXPECT_THAT(run_with(mismatched).output, HasSubstr("a made-up fault"));
  EXPECT_EQ(run_with(mismatched, {"--emulate"}).status, 0);
}

/// An NVRTC of this version, which compiles nothing and says who it is.
std::string nvrtc_of(int major, int minor) {
  return jit::compile_for_emulator({"nvrtc", fmt::format(R"(
#pragma GCC visibility push(default)
extern "C" {{
int nvrtcVersion(int* major, int* minor) {{ return *major = {0}, *minor = {1}, 0; }}
int nvrtcGetNumSupportedArchs(int* count) {{ return *count = 2, 0; }}
int nvrtcGetSupportedArchs(int* all) {{ return all[0] = 100, all[1] = 120, 0; }}
int nvrtcCreateProgram() {{ return 1; }}
const char* nvrtcGetErrorString(int) {{ return "this is {0}.{1}"; }}
}})",
                                                         major, minor)})
      .image;
}

/// What happens with these wheels, newest first, and a driver for this version of CUDA.
std::string compile_with(const std::vector<std::pair<int, int>>& wheels, int driver,
                         const char* chip = "h100") {
  TemporaryFolder folder;
  folder.add("libcuda.so.1", jit::compile_for_emulator({"driver", fmt::format(R"(
#pragma GCC visibility push(default)
extern "C" int cuInit(unsigned) {{ return 100; }}
extern "C" int cuDriverGetVersion(int* version) {{ return *version = {}, 0; }})",
                                                                              driver)})
                                 .image);
  std::string list;
  for (const auto& [major, minor] : wheels)
    list +=
        folder.add(fmt::format("wheel{}.{}", major, minor), nvrtc_of(major, minor)).string() + '\n';
  const ScopedVariable path("LD_LIBRARY_PATH", folder.path()), own("GEMMLOOM_NVRTC", ""),
      offered("GEMMLOOM_NVRTC_WHEELS", list);
  return run_program(GEMMLOOM_COMMAND, {"inspect", "--chip", chip, "--runs", "1", "-m", "8"})
      .output;
}

TEST(Nvrtc, IsTheNewestThatTheDriverLoads) {
  EXPECT_THAT(compile_with({{13, 0}, {12, 8}}, 13000), HasSubstr("this is 13.0"));
  EXPECT_THAT(compile_with({{13, 0}, {12, 8}}, 12020), HasSubstr("this is 12.8"));
  EXPECT_THAT(compile_with({{13, 0}}, 11080),
              HasSubstr("is NVRTC 13.0, but the driver loads only code from CUDA 11"));
}

TEST(Nvrtc, AWheelThatIsTooOldHidesNoToolkit) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  EXPECT_THAT(compile_with({{12, 4}}, 13000), HasSubstr("registers"));
}

TEST(Nvrtc, AnOlderOneServesALaterChipOfItsFamily) {
  for (const char* chip : {"sm_103", "sm_121"})
    EXPECT_THAT(compile_with({{12, 8}}, 13000, chip), HasSubstr("this is 12.8"));
  EXPECT_THAT(compile_with({{12, 8}}, 13000, "sm_110"), HasSubstr("cannot compile for sm_110"));
}

// cudaTypedefs.h names each version of a function after the release that brought it.
TEST(Driver, EveryFunctionThatWeBindIsInCuda12) {
  std::map<std::string, std::set<int>> releases;
  const std::string header = read_file(GEMMLOOM_CUDA_ROOT "/include/cudaTypedefs.h", 1 << 22);
  const std::regex declared(R"(\*PFN_(cu\w+)_v(\d+)\))"),
      bound(R"((cu[A-Z][A-Za-z0-9]+)(?:_v(\d))?)");
  for (std::sregex_iterator at(header.begin(), header.end(), declared), end; at != end; ++at)
    releases[(*at)[1]].insert(std::stoi((*at)[2]));
  std::istringstream texts(read_file(GEMMLOOM_COMMAND, 1 << 28));
  int count = 0;
  for (std::string text; std::getline(texts, text, '\0');) {
    std::smatch name;
    if (text.size() > 80 || !std::regex_match(text, name, bound) || !releases.contains(name[1]))
      continue;
    const std::vector<int> versions(releases[name[1]].begin(), releases[name[1]].end());
    const std::size_t version = name[2].matched ? std::stoul(name[2]) : 1;
    EXPECT_LE(versions.at(std::min(version, versions.size()) - 1), 12000) << text;
    ++count;
  }
  EXPECT_GT(count, 40);
}

}  // namespace
}  // namespace gemmloom::tests
