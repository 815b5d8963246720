// The part of rocBLAS's interface that gemmloom calls.
#pragma once

#include <cstdint>

#include "backend/hip/api.hpp"

namespace gemmloom::hip {

using rocblas_handle = struct RocblasHandle*;

enum rocblas_status : int { rocblas_status_success = 0 };
enum rocblas_operation : int { rocblas_operation_none = 111, rocblas_operation_transpose = 112 };
enum rocblas_datatype : int {
  rocblas_datatype_f16_r = 150,
  rocblas_datatype_f32_r = 151,
  rocblas_datatype_f64_r = 152,
  rocblas_datatype_bf16_r = 168,
};
enum rocblas_gemm_algo : int { rocblas_gemm_algo_standard = 0 };

const char* rocblas_status_to_string(rocblas_status status);
rocblas_status rocblas_create_handle(rocblas_handle* handle);
rocblas_status rocblas_destroy_handle(rocblas_handle handle);
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream);
rocblas_status rocblas_set_workspace(rocblas_handle handle, void* memory, std::size_t bytes);
rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle handle, rocblas_operation a_form, rocblas_operation b_form, int m, int n, int k,
    const void* alpha, const void* a, rocblas_datatype a_type, int lda, std::int64_t a_stride,
    const void* b, rocblas_datatype b_type, int ldb, std::int64_t b_stride, const void* beta,
    const void* c, rocblas_datatype c_type, int ldc, std::int64_t c_stride, void* d,
    rocblas_datatype d_type, int ldd, std::int64_t d_stride, int batch, rocblas_datatype sum_type,
    rocblas_gemm_algo algorithm, std::int32_t solution, std::uint32_t flags);

}  // namespace gemmloom::hip
