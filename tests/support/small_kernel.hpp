// Kernels of a few lines, for testing what compiles and launches them.
#pragma once

#include <string>

#include "jit/source.hpp"

namespace gemmloom::tests {

/// `body` sees `params`; `preamble` must define Params. It has 96 threads and 100 KB of shared
/// memory, which is more than a kernel gets without asking.
inline KernelSource small_kernel(const std::string& body = "",
                                 const std::string& preamble = "using Params = int*;",
                                 const KernelTree& tree = {}) {
  return {"small",
          "#include \"gemmloom/kernel/arch/target.hpp\"\n" + preamble + R"(
struct Small {
  using Params = ::Params;
  static constexpr int threads = 96, shared_bytes = 100000, workgroups_per_sm = 1;
  static GEMMLOOM_INLINE void run(const Params& params) {)" +
              body + "}\n};\nGEMMLOOM_KERNEL(small, Small)\n",
          tree};
}

}  // namespace gemmloom::tests
