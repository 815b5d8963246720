// The command, on made-up drivers.
#include <gmock/gmock.h>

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

}  // namespace
}  // namespace gemmloom::tests
