#include "cli/blas.hpp"

#include "cli/fields.hpp"

namespace gemmloom::cli {

const Blas& blas_for(const Chip& chip) {
  static constexpr Blas cublas{"cublas", "cuBLAS", "cuBLASLt", cublas_available, cublas_calls};
  static constexpr Blas rocblas{"rocblas", "rocBLAS", "rocBLAS", rocblas_available, rocblas_calls};
  return is_amd(chip.target) ? rocblas : cublas;
}

Workload in_bf16(const Problem& problem) {
  const auto order = [](const Layout& layout) {
    return layout.row_stride < layout.column_stride ? 'c' : 'r';
  };
  const bool batched = problem.batch > 1;
  return parse_workload({{"m", std::to_string(problem.m)},
                         {"n", std::to_string(problem.n)},
                         {"k", std::to_string(problem.k)},
                         {"batch", std::to_string(problem.batch)},
                         {"beta", problem.reads_c ? "1" : "0"},
                         {"layout", {order(problem.a), order(problem.b), order(problem.d)}},
                         {"broadcast", batched && problem.b.batch_stride == 0   ? "b"
                                       : batched && problem.a.batch_stride == 0 ? "a"
                                                                                : "none"}});
}

}  // namespace gemmloom::cli
