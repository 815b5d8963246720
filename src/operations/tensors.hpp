// Tensors of any rank: their checks, and the matrices that they hold.
#pragma once

#include "operations/operations.hpp"

namespace gemmloom {

/// Such as "(2, 3)".
std::string shape_text(const TensorSizes& shape);
/// Throws if there are too many dimensions or elements, or a size is negative.
void check_sizes(const TensorSizes& shape, std::string_view name);
/// Of a shape that has passed check_sizes.
int64_t element_count(const TensorSizes& shape);

struct Named {
  const ConstTensor& tensor;
  std::string_view name;
};

/// Checks the tensors of one call, and declares their memory. What it returns has a stride of 0
/// wherever a stride is never stepped along.
class TensorArguments {
 public:
  /// The result must have `shape`, and a type that the factors can give.
  TensorArguments(Program& program, Named first, Named second, Named written,
                  const TensorSizes& shape);

  /// It has the result's type and shape, and may be the result itself.
  ConstTensor addend(Named addend);
  /// Any other input.
  ConstTensor input(Named input);

  ConstTensor left, right, result;

 private:
  Program& program_;
  std::string_view result_name_;
};

/// As refuse_options. Besides, no operation on tensors takes a matrix as C, or batch_invariant.
void refuse_tensor_options(std::string_view operation, const Options& options,
                           std::initializer_list<std::string_view> taken);

/// The first dimension is the batch, the last `column_rank` are the columns, and the rest the rows.
/// There is none unless one stride serves each.
std::optional<ConstView> as_matrices(const ConstTensor& tensor, std::size_t column_rank);
/// Whether each matrix is contiguous rows, or contiguous columns, that lie apart.
bool has_lines(const ConstView& view);

/// A row-major tensor in the workspace. If `line_rank` is not 0, that many last dimensions make a
/// line, and each line starts at a multiple of 16 bytes.
ConstTensor reserve_tensor(Program& program, DType dtype, TensorSizes shape,
                           std::size_t line_rank = 0);

/// Fills `to` from the same indices of `from`. Their shapes may differ in the last dimension: where
/// `from` has no element, `to` gets the bits of `padding`.
void add_permute(Program& program, const ConstTensor& from, const ConstTensor& to,
                 std::uint64_t padding = 0);

struct Contraction {
  enum Term { a, b, d, c, terms };

  /// It is in at least one of A and B, and is in C if it is in D.
  struct Index {
    int64_t extent = 1;
    std::array<bool, terms> in{};
    std::array<int64_t, terms> strides{};  // 0 where it is not in
  };

  std::vector<Index> indices;
  std::array<const void*, terms> data{};
  DType input = DType::bf16, output = DType::bf16;
};

/// The tensors must have been checked, and declared to `program`.
void add_contraction(Program& program, Contraction contraction, const Options& options);

}  // namespace gemmloom
