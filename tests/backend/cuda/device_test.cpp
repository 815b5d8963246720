// The CUDA back end on a real GPU, with kernels that share no code with the GEMMs.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "backend/cuda/driver.hpp"
#include "backend/device.hpp"
#include "gemmloom/gemmloom.hpp"
#include "support/small_kernel.hpp"
#include "support/streams.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Copies *from, or else `value`, to *to, after a delay that lets streams overlap.
struct Move {
  int* to;
  const int* from;
  int value;
};

KernelSource mover(const std::string& variant = "") {
  return small_kernel(R"(
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    __nanosleep(20000);
    if (threadIdx.x == 0) *params.to = params.from ? *params.from : params.value;)" +
                          variant,
                      "struct Params { int* to; const int* from; int value; };");
}

class Gpu : public StreamsTest {
 protected:
  void SetUp() override {
    StreamsTest::SetUp();
    device.fill(results.get(), 0, slots * sizeof(int));
  }

  int* slot(int index) { return reinterpret_cast<int*>(results.get()) + index; }

  int result(int index) {
    int value = 0;
    device.copy(&value, slot(index), sizeof value);
    return value;
  }

  /// Passes index + 1 to its slot through scratch memory, and returns where that was.
  void* relay(int index, CUstream stream, std::size_t bytes = 256,
              const KernelSource& source = mover()) {
    void* used = nullptr;
    const auto kernel = device.load(source);
    device.with_workspace(bytes, stream, [&](void* scratch) {
      used = scratch;
      int* first = static_cast<int*>(scratch);
      for (const Move move : {Move{first, nullptr, index + 1}, Move{slot(index), first, 0}}) {
        kernel->launch({1, 1, std::as_bytes(std::span(&move, 1)), {}, stream});
      }
    });
    return used;
  }

  static constexpr int slots = 600;
  Memory results = device.allocate(slots * sizeof(int));
};

TEST_F(Gpu, LaunchesClustersOfEverySizeThatItCounts) {
  const Chip& chip = device.chip();
  EXPECT_EQ(chip.resident_clusters[1], chip.sms);
  if (chip.compute_capability < 90) return;
  const auto kernel = device.load(
      small_kernel(R"(asm volatile("mov.u32 %0, %%cluster_nctarank;" : "=r"(*params));)"));
  for (int size = 1; size <= max_cluster_size; ++size) {
    EXPECT_GT(chip.resident_clusters[size] * size, chip.sms / 2) << size;
    EXPECT_LE(chip.resident_clusters[size] * size, chip.sms) << size;
    int* const to = slot(size);
    kernel->launch({size, size, std::as_bytes(std::span(&to, 1))});
    EXPECT_EQ(result(size), size);
  }
}

TEST_F(Gpu, TellsItsMemoryFromTheHosts) {
  const int on_host = 0;
  device.require_reachable(slot(5), "A");
  EXPECT_THAT([&] { device.require_reachable(&on_host, "B"); },
              ThrowsMessage<Error>(HasSubstr("B is not in memory")));
}

TEST_F(Gpu, ReachesMemoryThatAGraphAllocates) {
  CUstream stream = new_stream();
  capture(stream, [&] {
    CUdeviceptr address = 0;
    GEMMLOOM_CU(cuMemAllocAsync, &address, 256, stream);
    EXPECT_NO_THROW(device.require_reachable(cuda::pointer_to(address), "A", stream));
    GEMMLOOM_CU(cuMemFreeAsync, address, stream);
  });
}

TEST_F(Gpu, SaysWhenItIsOutOfMemoryAndCarriesOn) {
  constexpr std::size_t too_much = std::size_t{1} << 40;
  const auto out_of_memory = ThrowsMessage<Error>(HasSubstr("out of memory"));
  EXPECT_THAT([&] { device.allocate(too_much); }, out_of_memory);
  EXPECT_THAT([&] { relay(0, nullptr, too_much); }, out_of_memory);
  relay(0, nullptr);
  EXPECT_EQ(result(0), 1);
}

TEST_F(Gpu, ThreadsNeverShareScratchWhileItGrows) {
  constexpr int rounds = 100;
  CUstream common = new_stream();
  {
    std::vector<std::jthread> threads;
    for (CUstream stream :
         {common, common, CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD, new_stream(), CUstream{}}) {
      threads.emplace_back([this, stream, first = static_cast<int>(threads.size()) * rounds] {
        for (int i = 0; i < rounds; ++i) relay(first + i, stream, std::size_t{256} << (i / 6));
        GEMMLOOM_CU(cuStreamSynchronize, stream);
      });
    }
  }
  for (int index = 0; index < slots; ++index) ASSERT_EQ(result(index), index + 1);
}

TEST_F(Gpu, CompilesAndLoadsDuringCapture) {
  CUstream stream = new_stream();
  CUgraphExec graph = capture(stream, [&] {
    device.require_reachable(slot(0), "D");
    relay(0, stream, 256, mover("/* first used under capture */"));
  });
  EXPECT_EQ(result(0), 0);
  GEMMLOOM_CU(cuGraphLaunch, graph, stream);
  EXPECT_EQ(result(0), 1);
}

TEST_F(Gpu, AGraphKeepsItsOwnScratch) {
  CUstream stream = new_stream();
  std::array<void*, 3> scratch{};
  CUgraphExec first = capture(stream, [&] {
    scratch[0] = relay(0, stream);
    EXPECT_EQ(relay(1, stream), scratch[0]);
    relay(2, stream, 8 << 20);
  });
  CUgraphExec second = capture(stream, [&] { scratch[1] = relay(3, stream); });
  GEMMLOOM_CU(cuGraphLaunch, first, new_stream());
  GEMMLOOM_CU(cuGraphLaunch, second, new_stream());
  scratch[2] = relay(4, stream);
  EXPECT_EQ(std::set(scratch.begin(), scratch.end()).size(), scratch.size());
  for (int index = 0; index < 5; ++index) EXPECT_EQ(result(index), index + 1);
}

/// The pool's own record would not show what the driver really has back.
std::int64_t free_bytes() {
  std::size_t free = 0, total = 0;
  GEMMLOOM_CU(cuMemGetInfo, &free, &total);
  return static_cast<std::int64_t>(free);
}

// Other programs' allocations would disturb it, so ctest runs it alone.
using GpuAlone = Gpu;

TEST_F(GpuAlone, GivesBackTheScratchOfCallsAndOfDestroyedGraphs) {
  constexpr std::int64_t megabyte = 1 << 20, large = 2048 * megabyte;
  CUstream stream = new_stream();
  relay(0, stream);
  release_memory();
  const std::int64_t before = free_bytes();
  relay(0, stream, large);
  device.synchronize();
  EXPECT_LE(before - free_bytes(), 300 * megabyte);

  for (int i = 0; i < 3; ++i) {
    GEMMLOOM_CU(cuGraphLaunch, capture(stream, [&] { relay(i, stream, large + i); }), stream);
  }
  EXPECT_GE(before - free_bytes(), 3 * large);
  destroy_graphs();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(result(i), i + 1);
  // The driver tells of a graph's end in its own time.
  for (int tries = 0; tries < 1000 && before - free_bytes() > 300 * megabyte; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_LE(before - free_bytes(), 300 * megabyte);
  release_memory();
  EXPECT_LE(before - free_bytes(), 16 * megabyte);
}

TEST_F(Gpu, AChildForkedAfterCudaStartedIsToldSo) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      open_device();
    } catch (const Error& error) {
      _exit(std::string(error.what()).find("forked") == std::string::npos ? 1 : 0);
    }
    _exit(2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace gemmloom::tests
