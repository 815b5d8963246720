#include "backend/cuda/driver.hpp"

namespace gemmloom::cuda {
namespace {

CUtensorMapDataType data_type(Type type) {
  switch (type) {
    case Type::bf16:
      return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case Type::f16:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case Type::tf32:
      return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    case Type::f32:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case Type::f64:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    default:  // codes travel as bytes
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

CUtensorMapSwizzle swizzle(int bytes) {
  switch (bytes) {
    case 16:
      return CU_TENSOR_MAP_SWIZZLE_NONE;
    case 32:
      return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64:
      return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128:
      return CU_TENSOR_MAP_SWIZZLE_128B;
    default:
      fail("a tensor map has no swizzle of {} bytes", bytes);
  }
}

/// A K tile of bytes is one cache line of each row, and memory gives two together faster.
CUtensorMapL2promotion promotion(const TensorShape& shape) {
  return bits_of(shape.type) == 8 && shape.extents[0] >= 1024 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                                              : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
}

}  // namespace

detail::TensorMap encode_tensor_map(const TensorShape& shape, const void* first) {
  const std::array<cuuint32_t, 3> box{shape.box[0], shape.box[1], 1};
  const std::array<cuuint32_t, 3> element_strides{1, 1, 1};
  alignas(detail::TensorMap) CUtensorMap map{};
  const CUresult result = GEMMLOOM_DRIVER(cuTensorMapEncodeTiled)(
      &map, data_type(shape.type), box.size(), const_cast<void*>(first), shape.extents.data(),
      shape.stride_bytes.data(), box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle(shape.swizzle_bytes), promotion(shape), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    fail_call(
        result,
        fmt::format("mapping the tensor at {} (extents {}; strides {}; box {}; swizzle {})", first,
                    fmt::join(shape.extents, ", "), fmt::join(shape.stride_bytes, ", "),
                    fmt::join(shape.box, ", "), shape.swizzle_bytes));
  }
  return std::bit_cast<detail::TensorMap>(map);
}

}  // namespace gemmloom::cuda
