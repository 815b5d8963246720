// The text of the kernels other than the GEMM of one product.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <type_traits>
#include <utility>
#include "backend/device.hpp"
#include "gemmloom/kernel/core/permuting.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "jit/source.hpp"
#include "problem/problem.hpp"
#include "support/memo.hpp"

namespace gemmloom {

/// Copies an operand into the form of `spec`'s side b, decoding it if `from` is coded.
KernelSource pack_source(const detail::Spec& spec, const detail::Coding& from,
                         const KernelTree& tree);
/// Sums the parts of a deep split, and applies the epilogue of `spec`.
KernelSource sum_source(const detail::Spec& spec, const Problem& problem, const KernelTree& tree);
KernelSource quantize_source(detail::Target target, const detail::QuantizeSpec& spec,
                             const KernelTree& tree = {});
KernelSource permute_source(detail::Target target, const detail::PermuteSpec& spec);
KernelSource dequantize_source(detail::Target target, const detail::Coding& from, detail::Type to);
/// The GEMM kernel of a listed `spec`, which finds its product in ListParams.
KernelSource list_source(const detail::Spec& spec);
KernelSource route_source(detail::Target target, DType id, bool contiguous, int threads);
KernelSource combine_source(detail::Target target, DType value, DType weight, int in_flight);

/// Finds a kernel by a few bytes that describe it. Each type of `source` has its own table.
template <class Description, class Source>
const Kernel& kernel_for(Device& device, const Description& description, const Source& source) {
  static_assert(std::has_unique_object_representations_v<Description>);
  using Bytes = std::array<unsigned char, sizeof description>;
  // Never destroyed: at exit, the driver may already be gone.
  static auto& kernels = *new Memo<std::pair<Device*, Bytes>, std::shared_ptr<const Kernel>>;
  return *kernels.get({&device, std::bit_cast<Bytes>(description)},
                      [&] { return device.load(source()); });
}

}  // namespace gemmloom
