#include <map>

#include "doubles/double.hpp"
#include "verify/elements.hpp"

namespace gemmloom::hip {

struct RocblasHandle {
  hipStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace {

using tools::plain::Format;
using tools::plain::Matrix;
using BlasStatus = rocblas_status;

/// Column-major, as BLAS defines it. `rows` and `columns` count after any transpose.
Matrix matrix_of(const void* first, rocblas_datatype type, int rows, int columns, int leading,
                 std::int64_t stride, rocblas_operation form = rocblas_operation_none) {
  const std::map<int, Format> formats = {
      {150, Format::f16}, {151, Format::f32}, {152, Format::f64}, {168, Format::bf16}};
  REQUIRE(form == 111 || form == 112);
  const bool transposed = form == 112;
  if (transposed) std::swap(rows, columns);
  REQUIRE(leading >= rows && doubles::is_allocated(first, 1));
  const Matrix stored{
      const_cast<void*>(first), formats.at(type), 1, rows, columns, stride, 1, leading};
  return transposed ? stored.transposed() : stored;
}

}  // namespace

const char* rocblas_status_to_string(rocblas_status /*status*/) {
  doubles::enter(__func__);
  return "rocblas_status_made_up";
}

rocblas_status rocblas_create_handle(rocblas_handle* handle) {
  ENTER();
  *handle = new RocblasHandle;
  return rocblas_status_success;
}

rocblas_status rocblas_destroy_handle(rocblas_handle handle) {
  ENTER();
  delete handle;
  return rocblas_status_success;
}

rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) {
  ENTER();
  handle->stream = stream;
  return rocblas_status_success;
}

rocblas_status rocblas_set_workspace(rocblas_handle handle, void* memory, std::size_t bytes) {
  ENTER();
  handle->has_workspace = doubles::is_allocated(memory, bytes);
  return rocblas_status_success;
}

rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle handle, rocblas_operation a_form, rocblas_operation b_form, int m, int n, int k,
    const void* alpha, const void* a, rocblas_datatype a_type, int lda, std::int64_t a_stride,
    const void* b, rocblas_datatype b_type, int ldb, std::int64_t b_stride, const void* beta,
    const void* c, rocblas_datatype c_type, int ldc, std::int64_t c_stride, void* d,
    rocblas_datatype d_type, int ldd, std::int64_t d_stride, int batch, rocblas_datatype sum_type,
    rocblas_gemm_algo algorithm, std::int32_t solution, std::uint32_t flags) {
  ENTER();
  REQUIRE(handle->has_workspace && algorithm == 0 && solution == 0 && flags == 0);
  REQUIRE(a_type == b_type && c_type == d_type && sum_type == (a_type == 152 ? 152 : 151));
  if (!doubles::queue(handle->stream, doubles::rocblas_us)) return rocblas_status_success;

  const auto number = [&](const void* at) {
    return sum_type == 152 ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  const Matrix left = matrix_of(a, a_type, m, k, lda, a_stride, a_form);
  const Matrix right = matrix_of(b, b_type, k, n, ldb, b_stride, b_form);
  const Matrix addend = matrix_of(c, c_type, m, n, ldc, c_stride);
  const Matrix out = matrix_of(d, d_type, m, n, ldd, d_stride);
  for (int index = 0; index < batch * m * n; ++index) {
    const int matrix = index / (m * n), i = index % m, j = index / m % n;
    double sum = 0;
    for (int l = 0; l < k; ++l) {
      sum += left.load(left.offset(matrix, i, l)) * right.load(right.offset(matrix, l, j));
    }
    sum *= number(alpha);
    if (number(beta) != 0) sum += number(beta) * addend.load(addend.offset(matrix, i, j));
    out.store(out.offset(matrix, i, j), sum);
  }
  return rocblas_status_success;
}

}  // namespace gemmloom::hip
