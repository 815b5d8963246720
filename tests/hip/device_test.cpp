// The HIP back end in a process that has the double loaded already, as PyTorch has its own HIP.
#include <thread>

#include "backend/runtime.hpp"
#include "cli/describe.hpp"
#include "hip/with_double.hpp"
#include "measure/blas.hpp"
#include "measure/timing.hpp"
#include "verify/verify.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;

auto fails_with(const std::string& text) { return testing::ThrowsMessage<Error>(HasSubstr(text)); }

class HipDevice : public WithDouble {
 protected:
  static Device& open(doubles::Gpus gpu) {
    hip::hipSetDevice(gpu);
    return open_device();
  }

  void* scratch(std::size_t bytes, void* stream) {
    void* lent = nullptr;
    device.with_workspace(bytes, stream, [&](void* memory) { lent = memory; });
    return lent;
  }

  Device& device = open(doubles::mi300x);
  const Runtime& runtime = runtime_of(device.chip());
  const Runtime::Handle stream = runtime.make_stream();
};

TEST_F(HipDevice, IsKnownByItsTargetAndComputeUnits) {
  const auto facts = [](const Device& gpu) {
    return std::tuple(gpu.chip().name, gpu.chip().sms, gpu.chip().dies, gpu.emulated());
  };
  EXPECT_EQ(device.name(), "Double of MI300X");
  EXPECT_EQ(facts(device), std::tuple("mi300x", 304, 8, false));
  EXPECT_EQ(&open_device("mi300x"), &device);
  EXPECT_TRUE(open_device("mi355x").emulated());
  EXPECT_THAT(why_emulated("mi355x"), HasSubstr("is taken as mi300x"));
  EXPECT_EQ(facts(open(doubles::mi300x_partition)), std::tuple("mi300x", 38, 1, false));
  EXPECT_EQ(facts(open(doubles::rx7900xtx)), std::tuple("rx7900xtx", 96, 1, false));
  EXPECT_THAT([] { open(doubles::unsupported); }, fails_with("is gfx1036, but gemmloom needs"));
  EXPECT_TRUE(open_device("h100").emulated());
}

TEST_F(HipDevice, KeepsToItsGpuAndLeavesTheThreadsAlone) {
  Device& other = open(doubles::rx7900xtx);
  const Memory memory = device.allocate(8);
  EXPECT_EQ(&open_device(), &other);
  device.require_reachable(memory.get() + 7, "A");
  EXPECT_THAT([&] { other.require_reachable(memory.get(), "A"); },
              fails_with("A is on GPU 0, but the current GPU is 2"));
}

TEST_F(HipDevice, TellsItsMemoryFromTheHosts) {
  const int on_host = 0;
  const auto reach = [&] { device.require_reachable(&on_host, "B", stream.get()); };
  EXPECT_THAT(reach, fails_with("B is not in memory"));
  const ScopedVariable as_an_error("HIP_DOUBLE_FAIL", "hipPointerGetAttributes 1");
  EXPECT_THAT(reach, fails_with("B is not in memory"));
  runtime.begin_capture(stream.get());
  EXPECT_NO_THROW(reach());
  runtime.end_capture(stream.get());
}

TEST_F(HipDevice, SaysWhenItIsOutOfMemory) {
  const auto out_of_memory = fails_with("2000 MB wanted, 500 of 1000 MB free");
  EXPECT_THAT([&] { device.allocate(2'000'000'000); }, out_of_memory);
  EXPECT_THAT([&] { scratch(2'000'000'000, nullptr); }, out_of_memory);
  EXPECT_NE(device.allocate(0), nullptr);
}

TEST_F(HipDevice, GivesScratchBackEvenAfterAFailure) {
  const int before = hip_double_calls("hipFreeAsync");
  EXPECT_NE(scratch(64, stream.get()), nullptr);
  EXPECT_EQ(scratch(0, stream.get()), nullptr);
  EXPECT_THROW(device.with_workspace(64, nullptr, [](void*) { throw Error("no"); }), Error);
  EXPECT_EQ(hip_double_calls("hipFreeAsync") - before, 2);
  EXPECT_GT(hip_double_calls("hipMemPoolCreate"), 0);
}

TEST_F(HipDevice, AGraphAllocatesAndFreesItsOwnScratch) {
  const int kept = hip_double_calls("hipMalloc"), freed = hip_double_calls("hipFreeAsync");
  runtime.begin_capture(stream.get());
  EXPECT_NE(scratch(300, stream.get()), nullptr);
  EXPECT_EQ(hip_double_calls("hipFreeAsync"), freed + 1);
  runtime.end_capture(stream.get());
  EXPECT_EQ(hip_double_calls("hipMalloc"), kept);
}

TEST_F(HipDevice, ReleasesItsPool) {
  const int before = hip_double_calls("hipMemPoolTrimTo");
  release_memory();
  EXPECT_EQ(hip_double_calls("hipMemPoolTrimTo"), before + 1);
}

TEST_F(HipDevice, AFailureInACaptureEndsIt) {
  const tools::Fixture fixture(device, tools::workload_of("m=8 n=8 k=8"));
  int calls = 0;
  const std::vector<tools::Side> sides(1, [&](int, void*) {
    if (++calls == 3) throw Error("the cause");
  });
  const ScopedVariable invalidated("HIP_DOUBLE_FAIL", "hipStreamEndCapture 901");
  EXPECT_THAT([&] { time_sides(fixture, sides, {}); }, fails_with("the cause"));
  device.synchronize();
}

TEST_F(HipDevice, MatmulComputesOnItAndLoadsDuringCapture) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  const std::string config = "reduction=launch,split_k=2";
  const tools::Fixture fixture(device, tools::workload_of("m=33 n=40 k=520"));
  teach(fixture.workload().problem, config);
  const auto multiply = [&](const Operands&) {
    matmul(fixture.view(tools::Role::a), fixture.view(tools::Role::b), fixture.view(tools::Role::d),
           {.config = config, .stream = stream.get()});
  };
  const int loads = hip_double_calls("hipModuleLoadData");
  runtime.begin_capture(stream.get());
  multiply({});
  runtime.end_capture(stream.get());
  EXPECT_GT(hip_double_calls("hipModuleLoadData"), loads);

  const int loans = hip_double_calls("hipMallocFromPoolAsync");
  EXPECT_EQ(verify(fixture, multiply).failure, "");
  EXPECT_EQ(hip_double_calls("hipMallocFromPoolAsync") - loans, 2);
}

TEST_F(HipDevice, RocblasGetsTheProductThatWeDescribe) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  for (const std::string variety :
       {"layout=rc", "layout=crc out_dtype=f32", "layout=rr dtype=f64 alpha=2 beta=0.5",
        "layout=cc dtype=f16", "dtype=f32 batch=3 broadcast=b", "m=1", "n=1",
        "a_offset=1 ldb=77 ldd=51"}) {
    const tools::Fixture fixture(device, tools::workload_of("m=40 n=48 k=72 " + variety));
    const tools::Call call = tools::blas_for(device.chip()).calls(fixture, 1).front();
    const tools::Multiply multiply = [&](const Operands& operands) { call(operands, nullptr); };
    EXPECT_EQ(verify(fixture, multiply).failure, "") << variety;
  }
}

}  // namespace
}  // namespace gemmloom::tests
