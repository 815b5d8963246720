// What every GPU back end refuses, in the same words.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "gemmloom/gemmloom.hpp"
#include "jit/compile.hpp"

namespace gemmloom {

[[noreturn]] inline void fail_out_of_memory(std::size_t bytes, std::size_t free,
                                            std::size_t total) {
  constexpr double megabyte = 1e6;
  throw Error(fmt::format("the GPU is out of memory: {:.0f} MB wanted, {:.0f} of {:.0f} MB free",
                          static_cast<double>(bytes) / megabyte,
                          static_cast<double>(free) / megabyte,
                          static_cast<double>(total) / megabyte));
}

[[noreturn]] inline void fail_unreachable(std::string_view what) {
  throw Error(fmt::format(
      "{} is not in memory that the GPU can reach: copy it there, or ask for the emulator", what));
}

[[noreturn]] inline void fail_on_other_gpu(std::string_view what, int gpu, int current) {
  throw Error(fmt::format("{} is on GPU {}, but the current GPU is {}", what, gpu, current));
}

/// A device is made once, and so says this once.
inline void note_if_untuned(const Chip& chip) {
  if (chip.has_own_row) return;
  fmt::print(stderr, "gemmloom: {} is untuned: its kernels are those of a generic {}\n",
             chip.device, chip.name);
}

/// Throws if the kernel `name` does not fit the chip.
inline detail::Footprint footprint_on(const Chip& chip, const Binary& binary,
                                      std::string_view name) {
  const detail::Footprint footprint = jit::footprint_of(binary);
  if (footprint.shared_bytes > chip.shared_bytes) {
    throw Error(fmt::format("{} needs {} bytes of shared memory, and the GPU has {}", name,
                            footprint.shared_bytes, chip.shared_bytes));
  }
  return footprint;
}

}  // namespace gemmloom
