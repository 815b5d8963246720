// NVRTC in a build that has no CUDA back end.
#include "jit/compiler.hpp"

namespace gemmloom::jit {

bool nvrtc_available() { return false; }

Compiler nvrtc_compiler(const Chip& /*chip*/) {
  fail("this build cannot compile GPU kernels: install the CUDA toolkit, and build again");
}

}  // namespace gemmloom::jit
