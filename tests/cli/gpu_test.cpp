// The parts of the command line that need a GPU or its compiler.
#include <gtest/gtest.h>

#include "cli/describe.hpp"
#include "jit/compile.hpp"
#include "measure/blas.hpp"
#include "measure/timing.hpp"
#include "support/amd_tools.hpp"
#include "verify/verify.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

/// One for each kernel that compares.
const std::vector<std::string> kinds = {"dtype=bf16", "dtype=f16", "dtype=f32", "dtype=f64",
                                        "b_dtype=mxfp4"};

std::vector<KernelSource> sources_for(const std::string& kind, const Chip& chip) {
  return gpu_workbench_sources(workload_of("m=1 n=2 k=2 " + kind).problem, chip);
}

TEST(GpuKernels, CompileForEveryType) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  for (const std::string& kind : kinds) {
    for (const KernelSource& source : sources_for(kind, find_chip("h100"))) {
      const std::string image = jit::compile_for_gpu(source, find_chip("h100")).image;
      EXPECT_NE(image.find(".text." + source.name), std::string::npos);
    }
  }
}

TEST(GpuKernels, CompileForEveryAmdChip) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  std::size_t kind = 0;
  for (const char* name : {"mi300x", "mi355x", "rx6900xt", "rx7900xtx", "rx9070xt"}) {
    const Chip chip = find_chip(name);
    for (const KernelSource& source : sources_for(kinds.at(kind++), chip)) {
      // The runtime finds a kernel by its descriptor, of 64 bytes.
      const std::string image = jit::compile_for_gpu(source, chip).image;
      EXPECT_EQ(jit::symbol_bytes(image, source.name + ".kd").size(), 64) << name;
    }
  }
}

class VendorsLibrary : public testing::Test {
 protected:
  void SetUp() override {
    if (open_device().emulated() || !blas.available()) GTEST_SKIP() << "no GPU with " << blas.name;
  }

  const Blas& blas = blas_for(open_device().chip());
};

TEST_F(VendorsLibrary, ComputesTheProductThatWeDescribe) {
  for (const std::string variety :
       {"layout=rc", "layout=crc dtype=f16 out_dtype=f32", "layout=rr dtype=f64 alpha=2 beta=0.5",
        "layout=cc dtype=f32 precision=tf32", "dtype=f32 batch=3 broadcast=b", "m=1", "n=1",
        "a_offset=1 ldb=77 ldd=51"}) {
    const Fixture fixture(open_device(), workload_of("m=40 n=48 k=72 " + variety));
    const Call call = blas.calls(fixture, 1).front();
    const Multiply multiply = [&](const Operands& operands) { call(operands, nullptr); };
    EXPECT_EQ(verify_pass(fixture, multiply, Pass::peer).failure, "") << variety;
  }
}

TEST_F(VendorsLibrary, IsTimedOnEverySet) {
  const Fixture fixture(open_device(), workload_of("m=64 n=64 k=64"), 3);
  prepare(fixture, Pass::random);
  fixture.replicate();
  const Call call = blas.calls(fixture, 1).front();
  const std::vector<Side> sides(
      2, [&](int set, void* stream) { call(fixture.operands(set), stream); });
  EXPECT_EQ(time_sides(fixture, sides, {.turn_ms = 1, .rounds = 2}).size(), 2);
  for (int set = 0; set < fixture.sets(); ++set) {
    std::uint16_t first = 0;
    fixture.device().copy(&first, fixture.operands(set).d, sizeof first);
    EXPECT_FALSE(std::isnan(plain::from_bf16(first))) << set;
  }
}

}  // namespace
}  // namespace gemmloom::tools
