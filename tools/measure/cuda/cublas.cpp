#include <cublasLt.h>

#include <type_traits>

#include "measure/blas.hpp"
#include "support/shared_library.hpp"

#define GEMMLOOM_LT(function, ...) \
  check(GEMMLOOM_IMPORT(library(), function)(__VA_ARGS__), #function)

namespace gemmloom::tools {
namespace {

constexpr std::uint64_t workspace_bytes = 32 << 20;

template <class Handle>
using Owner = std::shared_ptr<std::remove_pointer_t<Handle>>;

const SharedLibrary& library() {
  static const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  static const SharedLibrary cublas{name, GEMMLOOM_CUDA_ROOT "/lib64/" + name};
  return cublas;
}

void check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("{} failed: {}", call, GEMMLOOM_IMPORT(library(), cublasLtGetStatusString)(status));
}

cublasLtHandle_t handle() {
  static auto* const only = [] {
    cublasLtHandle_t created = nullptr;
    GEMMLOOM_LT(cublasLtCreate, &created);
    return created;
  }();
  return only;
}

cudaDataType type_of(DType dtype) {
  return dtype == DType::bf16  ? CUDA_R_16BF
         : dtype == DType::f16 ? CUDA_R_16F
         : dtype == DType::f32 ? CUDA_R_32F
                               : CUDA_R_64F;
}

/// In bytes, of the first element of every matrix of the batch.
std::uint32_t alignment_of(const View& view) {
  std::uint64_t bits = reinterpret_cast<std::uintptr_t>(view.data) | 256U;
  if (view.batch > 1) bits |= view.batch_stride * element_bytes(view.dtype);
  return bits & (~bits + 1);
}

Owner<cublasLtMatrixLayout_t> layout_of(const ColumnMajor& matrix) {
  const View& view = matrix.view;
  cublasLtMatrixLayout_t layout = nullptr;
  GEMMLOOM_LT(cublasLtMatrixLayoutCreate, &layout, type_of(view.dtype), view.rows, view.columns,
              view.column_stride);
  Owner<cublasLtMatrixLayout_t> owner(layout,
                                      GEMMLOOM_IMPORT(library(), cublasLtMatrixLayoutDestroy));
  if (view.batch > 1) {
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      GEMMLOOM_LT(cublasLtMatrixLayoutSetAttribute, layout, attribute, &value, sizeof value);
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(view.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{view.batch_stride});
  }
  return owner;
}

Owner<cublasLtMatmulDesc_t> operation_of(const Problem& problem, const BlasProduct& product) {
  const bool f64 = problem.input == DType::f64;
  const cublasComputeType_t compute = f64 ? CUBLAS_COMPUTE_64F
                                      : arithmetic_name(problem) == "tf32"
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  GEMMLOOM_LT(cublasLtMatmulDescCreate, &operation, compute, f64 ? CUDA_R_64F : CUDA_R_32F);
  Owner<cublasLtMatmulDesc_t> owner(operation,
                                    GEMMLOOM_IMPORT(library(), cublasLtMatmulDescDestroy));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const ColumnMajor& matrix) {
    const std::int32_t value = matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    GEMMLOOM_LT(cublasLtMatmulDescSetAttribute, operation, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, product.a);
  set(CUBLASLT_MATMUL_DESC_TRANSB, product.b);
  return owner;
}

Owner<cublasLtMatmulPreference_t> preference_of(const BlasProduct& product) {
  cublasLtMatmulPreference_t preference = nullptr;
  GEMMLOOM_LT(cublasLtMatmulPreferenceCreate, &preference);
  Owner<cublasLtMatmulPreference_t> owner(
      preference, GEMMLOOM_IMPORT(library(), cublasLtMatmulPreferenceDestroy));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    GEMMLOOM_LT(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.a.view));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.b.view));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.c.view));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.d.view));
  return owner;
}

class Matmul {
 public:
  explicit Matmul(const Fixture& fixture)
      : product_(blas_product(fixture)),
        operation_(operation_of(fixture.workload().problem, product_)),
        a_(layout_of(product_.a)),
        b_(layout_of(product_.b)),
        c_(layout_of(product_.c)),
        d_(layout_of(product_.d)),
        workspace_(fixture.device().allocate(workspace_bytes)) {}

  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t> choices(int most) const {
    std::vector<cublasLtMatmulHeuristicResult_t> results(most);
    int found = 0;
    GEMMLOOM_LT(cublasLtMatmulAlgoGetHeuristic, handle(), operation_.get(), a_.get(), b_.get(),
                c_.get(), d_.get(), preference_of(product_).get(), most, results.data(), &found);
    results.resize(found);
    std::erase_if(results,
                  [](const auto& result) { return result.state != CUBLAS_STATUS_SUCCESS; });
    return results;
  }

  /// `Scale` is the scale type of the operation.
  template <class Scale>
  void run(const cublasLtMatmulAlgo_t& algorithm, const Operands& operands, void* stream) const {
    const auto alpha = static_cast<Scale>(operands.alpha);
    const auto beta = static_cast<Scale>(operands.beta);
    GEMMLOOM_LT(cublasLtMatmul, handle(), operation_.get(), &alpha,
                product_.swapped ? operands.b : operands.a, a_.get(),
                product_.swapped ? operands.a : operands.b, b_.get(), &beta,
                operands.c != nullptr ? operands.c : operands.d, c_.get(), operands.d, d_.get(),
                &algorithm, workspace_.get(), workspace_bytes, static_cast<cudaStream_t>(stream));
  }

 private:
  BlasProduct product_;
  Owner<cublasLtMatmulDesc_t> operation_;
  Owner<cublasLtMatrixLayout_t> a_, b_, c_, d_;
  Memory workspace_;
};

}  // namespace

bool cublas_available() { return library().loaded(); }

std::vector<Call> cublas_calls(const Fixture& fixture, int most) {
  const auto matmul = std::make_shared<const Matmul>(fixture);
  const bool f64 = fixture.workload().problem.input == DType::f64;
  const auto run = f64 ? &Matmul::run<double> : &Matmul::run<float>;
  std::vector<Call> calls;
  for (const cublasLtMatmulHeuristicResult_t& choice : matmul->choices(most)) {
    calls.emplace_back([=](const Operands& operands, void* stream) {
      (*matmul.*run)(choice.algo, operands, stream);
    });
  }
  if (calls.empty()) fail("cuBLASLt has no kernel for this product");
  return calls;
}

}  // namespace gemmloom::tools
