// The kernel with which the CUDA back end asks how many clusters fit on a GPU.
#pragma once

#include <fmt/core.h>

#include "jit/source.hpp"
#include "problem/chip.hpp"

namespace gemmloom {

/// Never launched. It takes all of an SM's shared memory, so that an SM holds one workgroup.
inline KernelSource occupancy_probe(const Chip& chip) {
  return {"gemmloom_probe", fmt::format(R"(#include "gemmloom/kernel/arch/target.hpp"
struct Probe {{
  using Params = int;
  static constexpr int threads = 128, shared_bytes = {}, workgroups_per_sm = 1;
  static void run(Params) {{}}
}};
GEMMLOOM_KERNEL(gemmloom_probe, Probe)
)",
                                        chip.shared_bytes)};
}

}  // namespace gemmloom
