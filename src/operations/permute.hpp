// Copies of tensors, to and from the workspace.
#pragma once

#include "operations/tensors.hpp"

namespace gemmloom {

/// A row-major tensor in the workspace. If `line_rank` is not 0, that many last dimensions make a
/// line, and each line starts at a multiple of 16 bytes.
ConstTensor reserve_tensor(Sequence& sequence, DType dtype, TensorSizes shape,
                           std::size_t line_rank = 0);

/// Fills `to` from the same indices of `from`. Their shapes may differ in the last dimension: where
/// `from` has no element, `to` gets the bits of `padding`.
void add_permute(Sequence& sequence, const ConstTensor& from, const ConstTensor& to,
                 std::uint64_t padding = 0);

}  // namespace gemmloom
