// The text of the kernels other than the GEMM of one product.
#pragma once

#include "backend/device.hpp"
#include "gemmloom/kernel/core/helper_params.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "problem/problem.hpp"
#include "select/config.hpp"

namespace gemmloom {

/// Copies an operand into the form of `spec`'s side b, decoding it if `from` is coded.
KernelSource pack_source(const Spec& spec, const detail::Coding& from, const KernelTree& tree);
/// Sums the parts of a deep split, and applies the epilogue of `spec`.
KernelSource sum_source(const Spec& spec, const Problem& problem, const KernelTree& tree);
KernelSource quantize_source(Target target, const detail::QuantizeSpec& spec,
                             const KernelTree& tree = {});
KernelSource squares_source(Target target, const detail::SquaresSpec& spec);
KernelSource permute_source(Target target, const detail::PermuteSpec& spec);
KernelSource dequantize_source(Target target, const detail::Coding& from, Type to);
/// The GEMM kernel of a listed `spec`, which finds its product in ListParams.
KernelSource list_source(const Config& config);
KernelSource route_source(Target target, DType id, bool contiguous, int threads);
KernelSource combine_source(Target target, DType value, DType weight, int in_flight);

}  // namespace gemmloom
