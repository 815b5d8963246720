// Walking a tensor's elements, for the references.
#pragma once

#include <functional>
#include <numeric>

#include "operations/operations.hpp"

namespace gemmloom::cli {

inline std::int64_t count_of(const TensorSizes& shape, std::size_t from = 0) {
  return std::accumulate(shape.begin() + static_cast<std::ptrdiff_t>(from), shape.end(),
                         std::int64_t{1}, std::multiplies());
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

inline TensorSizes index_of(std::int64_t element, const TensorSizes& shape) {
  TensorSizes index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; element /= shape[i]) index[i] = element % shape[i];
  return index;
}

inline std::int64_t dot(const TensorSizes& index, const TensorSizes& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
}

}  // namespace gemmloom::cli
