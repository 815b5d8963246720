// What every kind of operation needs to read its fields.
#pragma once

#include "operations/operations.hpp"
#include "verify/operation.hpp"

namespace gemmloom::tools {

/// The fields of one operation.
class Given {
 public:
  /// `taken` lists the columns that it has besides those of every operation.
  Given(Fields given, std::string_view taken, const Fields& defaults = {});

  [[nodiscard]] const std::string& text(const std::string& name) const;
  [[nodiscard]] int64_t size(const std::string& name) const { return size_of(text(name), name); }

  /// "3" or "3x1".
  [[nodiscard]] static TensorSizes sizes_of(std::string_view text, std::string_view name);
  static int64_t size_of(std::string_view text, std::string_view name);

  /// A product with these sizes, the fields `own`, and those of the operation that are `kept`.
  [[nodiscard]] Workload product(int64_t m, int64_t n, int64_t k, std::string_view kept,
                                 Fields own = {}) const;

  Fields fields;
};

/// Items may be apart by commas, semicolons or blanks.
std::vector<std::string> items_of(std::string text);

/// The most that rounding to `dtype` changes a number by, over its size.
double unit_of(DType dtype);

/// `what` is followed by the types and what is fused, as `like` has them.
Operation named(const Given& given, const std::string& what, Problem like);

Operation parse_list(const Fields& fields);
Operation parse_einsum(const Fields& fields);
Operation parse_conv(const Fields& fields);
Operation parse_conv_input_grad(const Fields& fields);
Operation parse_conv_weight_grad(const Fields& fields);
Operation parse_moe(const Fields& fields);

inline int64_t count_of(const TensorSizes& shape, std::size_t from = 0) {
  return std::accumulate(shape.begin() + static_cast<std::ptrdiff_t>(from), shape.end(), int64_t{1},
                         std::multiplies());
}

inline TensorSizes dense_strides(const TensorSizes& shape) {
  TensorSizes strides;
  for (std::size_t i = 0; i < shape.size(); ++i) strides.push_back(count_of(shape, i + 1));
  return strides;
}

/// Moves `index` to the next element, with the last dimension fastest.
inline void advance(TensorSizes& index, const TensorSizes& shape) {
  for (std::size_t i = shape.size(); i-- > 0 && ++index[i] == shape[i];) index[i] = 0;
}

inline TensorSizes index_of(int64_t element, const TensorSizes& shape) {
  TensorSizes index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; element /= shape[i]) index[i] = element % shape[i];
  return index;
}

inline int64_t dot(const TensorSizes& index, const TensorSizes& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

}  // namespace gemmloom::tools
