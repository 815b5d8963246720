// cuBLAS in a build that has no CUDA back end.
#include "measure/blas.hpp"

namespace gemmloom::tools {

bool cublas_available() { return false; }

std::vector<Call> cublas_calls(const Fixture& /*fixture*/, int /*most*/) {
  fail("cuBLASLt needs a build with the CUDA toolkit");
}

}  // namespace gemmloom::tools
