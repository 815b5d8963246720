// The text of the kernels that run before and after a GEMM kernel.
#pragma once

#include "gemmloom/kernel/core/spec.hpp"
#include "jit/source.hpp"

namespace gemmloom {

KernelSource pack_source(detail::Type input, bool shuffle, const KernelTree& tree);
KernelSource sum_source(detail::Type output, bool reads_c, const KernelTree& tree);

}  // namespace gemmloom
