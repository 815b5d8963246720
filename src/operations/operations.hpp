// The operations that are built on products, for any device. gemmloom.hpp says what each computes.
#pragma once

#include "operations/call.hpp"

namespace gemmloom {

BoundCall list_call(Device& device, const std::vector<ListedProduct>& products,
                    const Options& options);

BoundCall moe_call(Device& device, const ConstView& x, const Experts& gate_up, const Experts& down,
                   const Routing& routing, const View& y, const Options& options);

using TensorSizes = std::vector<std::int64_t>;

/// The result's shape. Throws if `spec` is malformed, or does not suit the operands.
TensorSizes einsum_shape(std::string_view spec, const TensorSizes& a, const TensorSizes& b);
BoundCall einsum_call(Device& device, std::string_view spec, const ConstTensor& a,
                      const ConstTensor& b, const Tensor& d, const Options& given,
                      const ConstTensor& c);

/// The result's shape. Throws if the convolution is impossible.
TensorSizes conv_shape(const TensorSizes& x, const TensorSizes& weight,
                       const Convolution& convolution);
BoundCall conv_call(Device& device, const ConstTensor& x, const ConstTensor& weight,
                    const Tensor& y, const Convolution& convolution, const Options& options,
                    const ConstTensor& residual);
BoundCall conv_input_grad_call(Device& device, const ConstTensor& dy, const ConstTensor& weight,
                               const Tensor& dx, const Convolution& convolution,
                               const Options& options);
BoundCall conv_weight_grad_call(Device& device, const ConstTensor& dy, const ConstTensor& x,
                                const Tensor& dw, const Convolution& convolution,
                                const Options& options);

}  // namespace gemmloom
