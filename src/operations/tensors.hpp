// Tensors of any rank: their checks, and the matrices that they hold.
#pragma once

#include <optional>
#include <string_view>

#include "operations/operations.hpp"
#include "operations/sequence.hpp"

namespace gemmloom {

/// Such as "(2, 3)".
std::string shape_text(const TensorSizes& shape);
/// Throws if there are too many dimensions or elements, or a size is negative.
void check_sizes(const TensorSizes& shape, std::string_view name);
/// Of a shape that has passed check_sizes.
std::int64_t element_count(const TensorSizes& shape);

struct Named {
  const ConstTensor& tensor;
  std::string_view name;
};

/// Checks the tensors of one call, and declares their memory. What it returns has a stride of 0
/// wherever a stride is never stepped along.
class TensorArguments {
 public:
  /// The result must have `shape`, and a type that the factors can give.
  TensorArguments(Sequence& sequence, Named first, Named second, Named written,
                  const TensorSizes& shape);

  /// It has the result's type and shape, and may be the result itself.
  ConstTensor addend(Named addend);
  /// Any other input.
  ConstTensor input(Named input);

  ConstTensor left, right, result;

 private:
  Sequence& sequence_;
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
ConstView transposed(ConstView view);
/// For memory that is known to be a result's, or the workspace's.
View writable(const ConstView& view);

}  // namespace gemmloom
