// Runs a lambda that calls the hooks itself as an emulated kernel, with no compiler.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <span>
#include <vector>

#include "backend/emulator/device.hpp"

namespace gemmloom::test {

using detail::Global;
using detail::Shared;
using detail::u16;
using detail::u32;
using detail::u64;
using detail::hooks::Machine;
using detail::hooks::Purpose;
using detail::hooks::Site;

constexpr Site here(Site site = Site::here()) { return site; }

inline Chip hand_chip() { return {.name = "h100", .sms = 2, .shared_bytes = 232448}; }

template <class T>
Region region_of(const std::vector<T>& values, bool writable) {
  return {values.data(), values.size() * sizeof(T), writable};
}
template <class T>
Global global_of(const std::vector<T>& values, std::size_t index = 0) {
  return {reinterpret_cast<u64>(values.data()) + index * sizeof(T)};
}

/// What a lane starts with, and short forms of its commonest operations.
struct Hand {
  Machine& machine;
  const int thread = machine.place().thread;
  const int workgroup = machine.place().workgroup;
  const int rank = machine.place().cluster_rank;
  const Shared shared = machine.shared_memory();

  Machine* operator->() const { return &machine; }
  template <class T = u32, class Handle>
  T load(Handle from, Site site = Site::here()) const {
    T value{};
    machine.load(&value, from, sizeof value, site);
    return value;
  }
  template <class T, class Handle>
  void store(Handle to, T value, Site site = Site::here()) const {
    machine.store(to, &value, sizeof value, site);
  }
  void sync(Site site = Site::here()) const { machine.barrier(0, 0, Purpose::safety, site); }
  /// Sets up an mbarrier in each workgroup, for the whole cluster to use.
  void init(Shared barrier, int arrivals, Site site = Site::here()) const {
    if (thread == 0) machine.mbarrier_init(barrier, arrivals, site);
    machine.cluster_sync(site);
  }
};

using HandKernel = std::function<void(const Hand&)>;

struct HandLaunch {
  int threads = 32;
  int workgroups = 1;
  int cluster_size = 1;
  int shared_bytes = 16384;
  std::vector<Region> regions{};
  emulator::Settings settings{};
  Chip chip = hand_chip();

  void run(const HandKernel& kernel) const {
    const auto entry = [](Machine* machine, const void* params) {
      (*static_cast<const HandKernel*>(params))(Hand{*machine});
    };
    emulator::make_kernel({entry, {0, threads, shared_bytes}}, chip, settings)
        ->launch({workgroups, cluster_size, std::as_bytes(std::span(&kernel, 1)), regions});
  }
};

inline void expect_fault(const HandLaunch& launch, const std::string& text,
                         const HandKernel& kernel) {
  EXPECT_THAT([&] { launch.run(kernel); },
              testing::ThrowsMessage<emulator::Fault>(testing::HasSubstr(text)))
      << name_of(launch.chip.target);
}

/// One workgroup of whole waves.
inline HandLaunch waves_on(detail::Target target, int waves = 1) {
  HandLaunch launch{waves * detail::wave_size(target)};
  launch.chip.target = target;
  return launch;
}

/// A wgmma descriptor, with its fields in bytes.
constexpr u64 descriptor(Shared start, u32 leading, u32 stride, int swizzle_bytes) {
  const u64 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : swizzle_bytes == 32 ? 3 : 0;
  return (start.address & 0x3ffff) >> 4 | u64{leading} >> 4 << 16 | u64{stride} >> 4 << 32 |
         mode << 62;
}

}  // namespace gemmloom::test
