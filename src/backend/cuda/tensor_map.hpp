// Tensor maps for Hopper's copy engine.
#pragma once

#include "backend/device.hpp"

namespace gemmloom::cuda {

detail::TensorMap encode_tensor_map(const TensorShape& shape, const void* first);

}  // namespace gemmloom::cuda
