// A device that compiles, allocates and runs nothing. It shows which kernels a call would launch.
#pragma once

#include "backend/device.hpp"

namespace gemmloom {

/// Its memory is only addresses.
Device& dry_run(const Chip& chip);

/// Of a kernel that such a device has loaded.
const KernelSource& source_of(const Kernel& kernel);

}  // namespace gemmloom
