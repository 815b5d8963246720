// An array of any framework, as plain values.
#pragma once

#include <boost/container/static_vector.hpp>
#include <variant>

#include "problem/views.hpp"
#include "support/basics.hpp"

namespace gemmloom::python {

constexpr int max_dimensions = 32;
template <class T>
using PerDimension = boost::container::static_vector<T, max_dimensions>;
using Shape = PerDimension<int64_t>;

/// Its shape and strides count elements, or 4-bit codes.
struct Array {
  std::string_view name;  // of the argument
  std::byte* data = nullptr;
  DType dtype = DType::bf16;
  Shape shape, strides;

  [[nodiscard]] int dimensions() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] bool empty() const { return std::ranges::find(shape, 0) != shape.end(); }
  /// 0 where the array is broadcast, as it is along a dimension before its first.
  [[nodiscard]] int64_t stride(int dimension) const {
    return dimension >= 0 && shape[dimension] > 1 ? strides[dimension] : 0;
  }
  /// How far element number `offset` lies from the first.
  [[nodiscard]] int64_t bytes(int64_t offset) const {
    return is_4_bit(dtype) ? offset / 2 : offset * element_bytes(dtype);
  }

  /// Swaps the last two dimensions.
  void transpose() {
    std::swap(shape.back(), shape[shape.size() - 2]);
    std::swap(strides.back(), strides[shape.size() - 2]);
  }

  /// From bytes to the codes that they hold. If `odd`, a row's last byte has one 4-bit code.
  [[nodiscard]] Array as_codes(DType codes, bool odd) const {
    Array array = *this;
    array.dtype = codes;
    if (!is_4_bit(codes) || shape.back() == 0) return array;
    for (int64_t& stride : array.strides) stride *= 2;
    array.shape.back() = 2 * shape.back() - (odd ? 1 : 0);
    array.strides.back() = 1;
    return array;
  }

  /// It must broadcast to that shape.
  [[nodiscard]] Array broadcast(const Shape& full) const {
    Array array = *this;
    array.strides.insert(array.strides.begin(), full.size() - shape.size(), 0);
    array.shape = full;
    return array;
  }

  [[nodiscard]] bool steps_backwards() const {
    return std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; });
  }

  /// Whether no stride is negative and, for all that sorting the strides shows, no two elements
  /// share an address. The first `repeatable` dimensions may have a stride of 0.
  [[nodiscard]] bool has_distinct_elements(int repeatable) const {
    PerDimension<std::pair<int64_t, int64_t>> steps;
    for (int i = 0; i < dimensions(); ++i) {
      if (shape[i] > 1 && (i >= repeatable || strides[i] != 0))
        steps.emplace_back(strides[i], shape[i]);
    }
    return keeps_elements_apart(steps);
  }

  /// Whether the two spans of memory meet. Strides must not be negative.
  [[nodiscard]] bool may_overlap(const Array& other) const {
    return !empty() && !other.empty() && data < other.end() && other.data < end();
  }

  [[nodiscard]] const std::byte* end() const {
    int64_t last = 0;
    for (int i = 0; i < dimensions(); ++i) last += (shape[i] - 1) * strides[i];
    return data + bytes(last) + element_bytes(dtype);
  }
};

/// As Python prints it: "(2, 3)".
inline std::string text_of(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

/// A size that an array must have, or a word that stands for any.
using Size = std::variant<int64_t, const char*>;
inline void require_shape(const Array& array, const std::vector<Size>& wanted,
                          std::string_view when = "") {
  const auto fits = [](int64_t size, const Size& asked) {
    return asked.index() == 1 || asked == Size(size);
  };
  if (std::ranges::equal(array.shape, wanted, fits)) return;
  std::vector<std::string> sizes;
  sizes.reserve(wanted.size());
  for (const Size& size : wanted)
    sizes.push_back(std::visit([](auto each) { return fmt::to_string(each); }, size));
  refuse("{}{} has shape {}, but needs ({}{})", when, array.name, text_of(array.shape),
         fmt::join(sizes, ", "), sizes.size() == 1 ? "," : "");
}

// With `linear`, `b` is a weight of N x K.

inline int batch_dimensions(const Array& factor) { return std::max(factor.dimensions() - 2, 0); }
inline int k_dimension(const Array& b, bool linear) {
  return linear || b.dimensions() == 1 ? b.dimensions() - 1 : b.dimensions() - 2;
}
inline int n_dimension(const Array& b, bool linear) { return b.dimensions() - (linear ? 2 : 1); }

/// Throws InvalidArgument if the shapes do not go together.
inline Shape result_shape(const Array& a, const Array& b, bool linear) {
  const auto mismatch = [&](const std::string& reason) {
    refuse("{} has shape {} and {} has shape {}: {}", a.name, text_of(a.shape), b.name,
           text_of(b.shape), reason);
  };
  if (a.dimensions() == 0 || b.dimensions() == 0) mismatch("each needs at least one dimension");
  if (linear && b.dimensions() != 2) mismatch("a weight has two dimensions");
  const int64_t depth = b.shape[k_dimension(b, linear)];
  if (a.shape.back() != depth) {
    mismatch(fmt::format("the summed dimensions, {} and {}, must be equal", a.shape.back(), depth));
  }
  Shape result;
  for (int back = std::max(batch_dimensions(a), batch_dimensions(b)); back > 0; --back) {
    const auto extent = [&](const Array& of) {
      return back <= batch_dimensions(of) ? of.shape[batch_dimensions(of) - back] : 1;
    };
    if (extent(a) != extent(b) && extent(a) != 1 && extent(b) != 1) {
      mismatch("their batch dimensions do not broadcast");
    }
    result.push_back(extent(a) == 1 ? extent(b) : extent(a));
  }
  if (a.dimensions() > 1) result.push_back(a.shape[a.dimensions() - 2]);
  if (b.dimensions() > 1) result.push_back(b.shape[n_dimension(b, linear)]);
  return result;
}

inline bool broadcasts_to(const Shape& shape, const Shape& full) {
  const auto fits = [](int64_t extent, int64_t wanted) { return extent == wanted || extent == 1; };
  return shape.size() <= full.size() &&
         std::equal(shape.rbegin(), shape.rend(), full.rbegin(), fits);
}

/// Throws InvalidArgument unless `addend` broadcasts to `result`.
inline void check_broadcast(const Array& addend, const Shape& result) {
  if (broadcasts_to(addend.shape, result)) return;
  refuse("{} has shape {}, which does not broadcast to the result's, {}", addend.name,
         text_of(addend.shape), text_of(result));
}

}  // namespace gemmloom::python
