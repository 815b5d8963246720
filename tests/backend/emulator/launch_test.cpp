// Lanes, barriers, the order of clusters, and kernels that come from the compiler.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "support/hand_kernel.hpp"

namespace gemmloom::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Lanes, TheLargestClusterMeetsAtItsBarriers) {
  int finished = 0;
  HandLaunch{512, 16, 8}.run([&](const Hand& h) {
    EXPECT_EQ(h.rank, h.workgroup % 8);
    h.store(h.shared + 4 * h.thread, h.workgroup * 512 + h.thread);
    h.sync();
    h->cluster_sync(here());
    EXPECT_EQ(h.load(h.shared + 4 * (511 - h.thread)), h.workgroup * 512 + 511 - h.thread);
    EXPECT_EQ(h->wave_broadcast(h.thread, here()), h.thread / 32 * 32);
    ++finished;
  });
  EXPECT_EQ(finished, 16 * 512);
}

TEST(Lanes, ANamedBarrierWaitsForItsOwnWavesOnly) {
  HandLaunch{128}.run([](const Hand& h) {
    if (h.thread >= 64) h.sync();
    h.store(h.shared + 4 * h.thread, h.thread);
    h->barrier(1 + h.thread / 64, 64, Purpose::safety, here());
    EXPECT_EQ(h.load(h.shared + 4 * (h.thread ^ 32)), h.thread ^ 32);
    if (h.thread < 64) h.sync();
  });
}

TEST(Lanes, NobodyWaitsForALaneThatHasExited) {
  int finished = 0;
  HandLaunch{96, 2, 2}.run([&](const Hand& h) {
    if (h.rank == 1 || h.thread >= 40) return;
    h->wave_sync(here());
    h.sync();
    h->cluster_sync(here());
    ++finished;
  });
  EXPECT_EQ(finished, 40);
}

TEST(Lanes, PollingLetsOtherLanesRun) {
  const std::vector<u64> flag(1);
  HandLaunch{.threads = 64, .regions = {region_of(flag, true)}}.run([&](const Hand& h) {
    while (h.thread == 0 && h->load_acquire(global_of(flag), here()) != 5) {
    }
    if (h.thread != 63) return;
    EXPECT_EQ(h->compare_and_swap(global_of(flag), 1, 9, here()), 0);
    EXPECT_EQ(h->compare_and_swap(global_of(flag), 0, 5, here()), 0);
  });
  EXPECT_EQ(flag[0], 5);
}

TEST(Launch, ASeedShufflesTheClusters) {
  const auto order = [](std::optional<std::uint32_t> seed) {
    std::vector<int> workgroups;
    HandLaunch{.threads = 1, .workgroups = 6, .settings = {.shuffle_seed = seed}}.run(
        [&](const Hand& h) { workgroups.push_back(h.workgroup); });
    return workgroups;
  };
  EXPECT_THAT(order({}), testing::ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(order(1), testing::UnorderedElementsAreArray(order({})));
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

TEST(Launch, RefusesWhatTheChipCannotRun) {
  const auto refuses = [](const HandLaunch& launch, const char* reason) {
    EXPECT_THAT([&] { launch.run([](const Hand&) {}); }, ThrowsMessage<Error>(HasSubstr(reason)));
  };
  refuses({32, 3, 2}, "whole clusters");
  refuses({32, 16, 16}, "at most 8");
  refuses({32, 0}, "0 workgroups");
  refuses({1056}, "1056 threads");
  refuses({32, 1, 1, 232449}, "232449 bytes");
}

/// A kernel that stores `value` plus the thread's index.
KernelSource counting_kernel(int value) {
  return {"count", fmt::format(R"(
#include "gemmloom/kernel/arch/target.hpp"
using namespace gemmloom::detail;
struct Count {{
  using Params = Global;
  static constexpr int threads = 64, shared_bytes = 0, workgroups_per_sm = 1;
  static void run(Global to) {{
    const int value = {} + hooks::machine->place().thread;
    hooks::machine->barrier(0, 0, hooks::Purpose::safety, Site::here());
    hooks::machine->store(to + 4 * hooks::machine->place().thread, &value, 4, Site::here());
  }}
}};
GEMMLOOM_KERNEL(count, Count))",
                               value)};
}

TEST(Launch, CompiledKernelsOfOneNameStayApartOnManyThreads) {
  const auto device = emulator::make_device(hand_chip());
  const std::array kernels{device->load(counting_kernel(0)), device->load(counting_kernel(100))};
  std::atomic<int> right = 0;
  const auto launch_often = [&](int which) {
    for (int round = 0; round < 50; ++round) {
      const std::vector<int> out(64);
      const Global to = global_of(out);
      const Region region = region_of(out, true);
      kernels.at(which)->launch({2, 1, std::as_bytes(std::span(&to, 1)), {&region, 1}});
      right += static_cast<int>(out[0] == 100 * which && out[63] == 100 * which + 63);
    }
  };
  std::vector<std::jthread> threads;
  for (const int which : {0, 1, 0, 1}) threads.emplace_back(launch_often, which);
  threads.clear();
  EXPECT_EQ(right, 200);
}

}  // namespace
}  // namespace gemmloom::test
