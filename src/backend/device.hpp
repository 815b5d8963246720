// A place where kernels run: one GPU, or the emulator.
#pragma once

#include "gemmloom/kernel/core/handles.hpp"
#include "jit/source.hpp"
#include "problem/chip.hpp"

namespace gemmloom {

/// A tensor of three dimensions for TMA, innermost first. Loads past its edge give zeros.
struct TensorShape {
  Type type = Type::bf16;  // loads of tf32 round to nearest; codes count in bytes
  std::array<std::uint64_t, 3> extents{};
  std::array<std::uint64_t, 2> stride_bytes{};  // of the outer two
  std::array<std::uint32_t, 2> box{};           // of the inner two; the third is 1
  int swizzle_bytes = 0;                        // 32, 64 or 128; 16 is no swizzle
};

/// Global memory that a launch may touch. The emulator faults outside these.
struct Region {
  const void* first = nullptr;
  std::size_t bytes = 0;
  bool writable = false;
};

struct Launch {
  int workgroups = 0;
  int cluster_size = 1;
  /// The kernel's one parameter, aligned for its type. Copied before `launch` returns.
  std::span<const std::byte> params;
  std::span<const Region> regions;
  void* stream = nullptr;
  /// Whether it may take SMs while the kernel before it still holds its own.
  bool may_start_early = true;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Threads and shared memory come from the binary's Footprint. Where the chip can, the kernel
  /// may start before the previous one ends: every kernel calls wait_for_earlier_grids().
  virtual void launch(const Launch& launch) const = 0;
};

/// Device memory, 256-byte aligned, freed with its last owner.
using Memory = std::shared_ptr<std::byte>;

/// Safe to use from many threads. Failures throw Error.
class Device {
 public:
  explicit Device(Chip chip) : chip_(std::move(chip)) {}
  virtual ~Device() = default;

  [[nodiscard]] const Chip& chip() const { return chip_; }
  [[nodiscard]] virtual bool emulated() const { return false; }
  /// See dry_run.hpp.
  [[nodiscard]] virtual bool dry() const { return false; }
  /// For people: "NVIDIA H100 80GB HBM3", or "CPU emulator of h100".
  [[nodiscard]] virtual std::string name() const = 0;

  /// Compiles the kernel, or takes it from memory or the disk cache. Works during graph capture.
  virtual std::shared_ptr<const Kernel> load(const KernelSource& source) = 0;
  [[nodiscard]] virtual detail::TensorMap map_tensor(const TensorShape& shape,
                                                     const void* first) const = 0;
  /// Throws an Error that names `what` if kernels on this device cannot reach `pointer`.
  virtual void require_reachable(const void* pointer, std::string_view what,
                                 void* stream = nullptr) const = 0;

  /// Calls `use` with scratch memory for the work that it queues on `stream`. The memory is shared
  /// with no work that can run at the same time, and outlives any graph that captures it.
  virtual void with_workspace(std::size_t bytes, void* stream,
                              const std::function<void(void*)>& use) = 0;

  /// Waits for the device, and frees the scratch memory that no graph holds.
  virtual void release_workspaces() {}

  [[nodiscard]] virtual bool is_capturing(void* /*stream*/) const { return false; }
  /// Calls `release` at the earliest once the graph that `stream` is capturing cannot run again.
  /// That may be on a thread of the driver's, which must not call the driver.
  virtual void after_graph(void* /*stream*/, const std::function<void()>& /*release*/) {}

  // For tools and tests: these wait for the device.
  virtual Memory allocate(std::size_t bytes) = 0;
  /// Between any two of host and device memory.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void fill(void* to, std::uint8_t byte, std::size_t bytes) = 0;
  virtual void synchronize() = 0;

 private:
  Chip chip_;
};

/// The calling thread's GPU, unless `emulate` is set, there is none, or `chip` names another chip:
/// then the emulator of `chip` (h100 by default). With no `chip`, NVIDIA comes before AMD. A broken
/// driver is an error. Devices are never destroyed.
Device& open_device(std::string_view chip = {}, bool emulate = false);

/// Calls `use` with a vendor's GPU number `ordinal`, which is the thread's current one meanwhile.
void with_gpu(bool amd, int ordinal, const std::function<void(Device&)>& use);

/// What is missing, if open_device(chip) is an emulator.
std::string why_emulated(std::string_view chip = {});

}  // namespace gemmloom
