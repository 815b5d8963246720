// Runs a test with each compiler that is installed, on a cache of its own.
#pragma once

#include <gmock/gmock.h>

#include "gemmloom/gemmloom.hpp"
#include "jit/compile.hpp"
#include "support/environment.hpp"
#include "support/files.hpp"
#include "support/small_kernel.hpp"

namespace gemmloom::tests {

using testing::HasSubstr;

class WithCache : public testing::Test {
 protected:
  [[nodiscard]] std::vector<std::filesystem::path> entries() const {
    return {std::filesystem::directory_iterator(cache), {}};
  }

  TemporaryFolder folder;
  std::filesystem::path cache = folder.path() / "not/yet/made";
  ScopedVariable cache_variable{"GEMMLOOM_CACHE_DIR", cache};
};

class WithEachCompiler : public WithCache, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "nvrtc" && !jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  }

  static Binary compile(const KernelSource& source) {
    return GetParam() == "nvrtc" ? jit::compile_for_gpu(source, Chip{})
                                 : jit::compile_for_emulator(source);
  }

  static std::string refusal(const KernelSource& source) {
    try {
      compile(source);
    } catch (const Error& error) {
      return error.what();
    }
    return "it compiled";
  }
};

#define GEMMLOOM_WITH_EACH_COMPILER(Suite)                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("host", "nvrtc"), \
                           [](const auto& test) { return test.param; })

}  // namespace gemmloom::tests
