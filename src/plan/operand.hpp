// How the GEMM kernel reaches one operand: where it lies, or through a copy in the workspace.
#pragma once

#include <cstdint>

#include "backend/device.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/core/tile.hpp"
#include "select/partition.hpp"

namespace gemmloom {

inline detail::Global global(const void* pointer) {
  return {reinterpret_cast<std::uintptr_t>(pointer)};
}
detail::MatrixView view_of(const Matrix& matrix, const void* first);

/// `lines` has its lines as rows; the box is `box_lines` of them, one slab of `tile` wide.
TensorShape tensor_shape(const Matrix& lines, detail::Type type, detail::TileLayout tile,
                         int box_lines);

/// The halves of a gated operand that has `rows` in all.
detail::Halves halves_of(Gate gate, std::int64_t rows);

/// The scales of `batch` matrices, each of `k` columns and with its rows in `halves`.
detail::ScaleParams scale_params(const ScaleGrid& grid, const Operands::ScalePointers& pointers,
                                 detail::Halves halves, std::int64_t batch);

class OperandPlan {
 public:
  /// `read_once` says that only one cluster reads each of its rows. A `spec` with no tile serves
  /// only to preshuffle.
  OperandPlan(const Problem& problem, const detail::Spec& spec, detail::Side side, bool read_once);

  /// Whether each call must make a copy.
  [[nodiscard]] bool copied() const { return copied_; }
  /// Of that copy, or of the one that the user has preshuffled.
  [[nodiscard]] std::int64_t copy_bytes() const { return copy_bytes_; }
  [[nodiscard]] KernelSource pack_source(const KernelTree& tree) const;

  [[nodiscard]] const void* original(const Operands& operands) const {
    return users_a_ ? operands.a : operands.b;
  }
  [[nodiscard]] detail::PackParams pack_params(const Operands& operands, void* copy) const;
  /// Fills in its own parts of `params`. `first` is the copy, if there is one.
  void bind(detail::ExtendedParams& params, const Device& device, const void* first,
            const Operands& operands) const;

 private:
  /// Lays out the copy, and reads that instead.
  void plan_copy(const Problem& problem);
  [[nodiscard]] detail::ScaleParams scales(const Operands& operands) const;

  detail::Spec spec_;
  detail::Side side_;
  Matrix original_;  // rows x K
  Matrix read_;      // what the kernel reads, as rows x K: the original or its copy, or a half
  Matrix padded_;    // the copy, with its lines as rows and its padding
  detail::Halves halves_;
  detail::Coding decoded_;  // by the copy
  ScaleGrid grid_;
  bool users_a_, by_k_, copied_, shuffled_, by_tma_, read_once_;
  std::int64_t k_, batch_, copy_bytes_ = 0, to_up_ = 0;
  int edge_rows_ = 0;
  TensorShape shape_;
};

}  // namespace gemmloom
