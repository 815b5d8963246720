#include "backend/hip/library.hpp"
#include "measure/blas.hpp"
#include "measure/hip/rocblas_api.hpp"

#define GEMMLOOM_ROCBLAS(function, ...) \
  check_status(GEMMLOOM_IMPORT(rocblas(), function)(__VA_ARGS__), #function)

namespace gemmloom::tools {
namespace {

using namespace hip;

constexpr std::size_t workspace_bytes = 128 << 20;

/// Beside the runtime first, so that both are of one ROCm: 7 has rocBLAS 5, and 6 has rocBLAS 4.
const SharedLibrary& rocblas() {
  static const auto folder = hip::library().file().parent_path();
  static const SharedLibrary opened{folder / "librocblas.so.5", folder / "librocblas.so.4",
                                    "librocblas.so"};
  return opened;
}

void check_status(rocblas_status status, std::string_view call) {
  if (status == rocblas_status_success) return;
  fail("{} failed: {}", call, GEMMLOOM_IMPORT(rocblas(), rocblas_status_to_string)(status));
}

rocblas_datatype type_of(DType dtype) {
  return dtype == DType::bf16  ? rocblas_datatype_bf16_r
         : dtype == DType::f16 ? rocblas_datatype_f16_r
         : dtype == DType::f32 ? rocblas_datatype_f32_r
                               : rocblas_datatype_f64_r;
}

rocblas_operation form_of(const ColumnMajor& matrix) {
  return matrix.transposed ? rocblas_operation_transpose : rocblas_operation_none;
}

int narrow(int64_t count) {
  if (count > std::numeric_limits<int>::max()) fail("rocBLAS takes only 32-bit strides");
  return static_cast<int>(count);
}

class Gemm {
 public:
  explicit Gemm(const Fixture& fixture)
      : product_(blas_product(fixture)), workspace_(fixture.device().allocate(workspace_bytes)) {
    rocblas_handle handle = nullptr;
    GEMMLOOM_ROCBLAS(rocblas_create_handle, &handle);
    handle_.reset(handle, GEMMLOOM_IMPORT(rocblas(), rocblas_destroy_handle));
    // With its own memory, it would allocate while a graph is being captured.
    GEMMLOOM_ROCBLAS(rocblas_set_workspace, handle, workspace_.get(), workspace_bytes);
  }

  template <class Sum>
  void run(const Operands& operands, void* stream) const {
    const auto alpha = static_cast<Sum>(operands.alpha);
    const auto beta = static_cast<Sum>(operands.beta);
    const View& a = product_.a.view;
    const View& b = product_.b.view;
    const View& c = product_.c.view;
    const View& d = product_.d.view;
    GEMMLOOM_ROCBLAS(rocblas_set_stream, handle_.get(), static_cast<hipStream_t>(stream));
    GEMMLOOM_ROCBLAS(
        rocblas_gemm_strided_batched_ex, handle_.get(), form_of(product_.a), form_of(product_.b),
        narrow(d.rows), narrow(d.columns), narrow(product_.a.transposed ? a.rows : a.columns),
        &alpha, product_.swapped ? operands.b : operands.a, type_of(a.dtype),
        narrow(a.column_stride), a.batch_stride, product_.swapped ? operands.a : operands.b,
        type_of(b.dtype), narrow(b.column_stride), b.batch_stride, &beta,
        operands.c != nullptr ? operands.c : operands.d, type_of(c.dtype), narrow(c.column_stride),
        c.batch_stride, operands.d, type_of(d.dtype), narrow(d.column_stride), d.batch_stride,
        narrow(d.batch), type_of(sizeof(Sum) == 8 ? DType::f64 : DType::f32),
        rocblas_gemm_algo_standard, 0, 0);
  }

 private:
  BlasProduct product_;
  Memory workspace_;
  std::shared_ptr<RocblasHandle> handle_;
};

}  // namespace

bool rocblas_available() { return hip::library().loaded() && rocblas().loaded(); }

std::vector<Call> rocblas_calls(const Fixture& fixture, int /*most*/) {
  const auto gemm = std::make_shared<const Gemm>(fixture);
  const bool f64 = fixture.workload().problem.input == DType::f64;
  const auto run = f64 ? &Gemm::run<double> : &Gemm::run<float>;
  const Call call = [=](const Operands& operands, void* stream) { (*gemm.*run)(operands, stream); };
  // Only a call shows whether it has a kernel for these types.
  call(fixture.operands(), nullptr);
  return {call};
}

}  // namespace gemmloom::tools
