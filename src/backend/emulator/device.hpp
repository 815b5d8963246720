// The CPU emulator as a Device. Its kernels run on host memory, before `launch` returns.
#pragma once

#include "backend/emulator/events.hpp"

namespace gemmloom::emulator {

/// For tests and the checker.
struct Settings {
  /// Runs a launch's clusters in an order drawn from this seed, instead of first to last.
  std::optional<std::uint32_t> shuffle_seed{};
  /// Must outlive the device's kernels, which must then be launched one at a time.
  Observer* observer = nullptr;
  /// Barriers, waits and fences to skip, as if they were deleted from the source.
  std::vector<Statement> removed{};
  /// Whether matrix instructions work out their sums. No schedule depends on them.
  bool arithmetic = true;
  /// A cluster that runs more operations than this is taken to be in an endless loop.
  std::optional<std::uint64_t> most_operations{};
};

/// A launch that breaks a rule of the hardware throws a Fault.
std::unique_ptr<Device> make_device(const Chip& chip, const Settings& settings = {});

/// A kernel's code in this process.
struct Program {
  detail::hooks::Entry entry = nullptr;
  detail::Footprint footprint{};
};

/// Loads the kernel `name` from the bytes of a shared object, which stays loaded.
Program load_program(std::string_view image, const std::string& name);

/// Throws an Error if the program's workgroup does not fit the chip.
std::shared_ptr<const Kernel> make_kernel(Program program, const Chip& chip,
                                          const Settings& settings);

}  // namespace gemmloom::emulator
