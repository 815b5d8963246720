// An array of any framework, as plain values.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <algorithm>
#include "array.hpp"
#include "gemmloom/gemmloom.hpp"

namespace gemmloom::python {

constexpr int max_dimensions = 32;
template <class T>
using PerDimension = boost::container::static_vector<T, max_dimensions>;
using Shape = PerDimension<std::int64_t>;

/// Its shape and strides count elements, or 4-bit codes.
struct Array {
  std::string_view name;  // of the argument
  std::byte* data = nullptr;
  DType dtype = DType::bf16;
  Shape shape, strides;

  [[nodiscard]] int dimensions() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] bool empty() const;
  /// 0 where the array is broadcast, as it is along a dimension before its first.
  [[nodiscard]] std::int64_t stride(int dimension) const {
    return dimension >= 0 && shape[dimension] > 1 ? strides[dimension] : 0;
  }
  /// How far element number `offset` lies from the first.
  [[nodiscard]] std::int64_t bytes(std::int64_t offset) const;
  /// Swaps the last two dimensions.
  void transpose();
  /// From bytes to the codes that they hold. If `odd`, a row's last byte has one 4-bit code.
  [[nodiscard]] Array as_codes(DType codes, bool odd) const;
  /// It must broadcast to that shape.
  [[nodiscard]] Array broadcast(const Shape& full) const;
  [[nodiscard]] bool steps_backwards() const;
  /// Whether no stride is negative and, for all that sorting the strides shows, no two elements
  /// share an address. The first `repeatable` dimensions may have a stride of 0.
  [[nodiscard]] bool has_distinct_elements(int repeatable) const;
  /// Whether the two spans of memory meet. Strides must not be negative.
  [[nodiscard]] bool may_overlap(const Array& other) const;
};

/// As Python prints it: "(2, 3)".
std::string text_of(const Shape& shape);

/// A size that an array must have, or a word that stands for any.
using Size = std::variant<std::int64_t, const char*>;
void require_shape(const Array& array, const std::vector<Size>& wanted, std::string_view when = "");

// With `linear`, `b` is a weight of N x K.

inline int batch_dimensions(const Array& factor) { return std::max(factor.dimensions() - 2, 0); }
inline int k_dimension(const Array& b, bool linear) {
  return linear || b.dimensions() == 1 ? b.dimensions() - 1 : b.dimensions() - 2;
}
inline int n_dimension(const Array& b, bool linear) { return b.dimensions() - (linear ? 2 : 1); }

/// Throws InvalidArgument if the shapes do not go together.
Shape result_shape(const Array& a, const Array& b, bool linear);

bool broadcasts_to(const Shape& shape, const Shape& full);
/// Throws InvalidArgument unless `addend` broadcasts to `result`.
void check_broadcast(const Array& addend, const Shape& result);

}  // namespace gemmloom::python
