#include "array.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <fmt/core.h>
#include "problem/problem.hpp"

namespace gemmloom::python {
namespace {

const std::byte* end_of(const Array& array) {
  std::int64_t last = 0;
  for (int i = 0; i < array.dimensions(); ++i) last += (array.shape[i] - 1) * array.strides[i];
  return array.data + array.bytes(last) + element_bytes(array.dtype);
}

}  // namespace

bool Array::empty() const { return std::ranges::find(shape, 0) != shape.end(); }

std::int64_t Array::bytes(std::int64_t offset) const {
  return is_4_bit(dtype) ? offset / 2 : offset * element_bytes(dtype);
}

void Array::transpose() {
  std::swap(shape.back(), shape[shape.size() - 2]);
  std::swap(strides.back(), strides[shape.size() - 2]);
}

Array Array::as_codes(DType codes, bool odd) const {
  Array array = *this;
  array.dtype = codes;
  if (!is_4_bit(codes) || shape.back() == 0) return array;
  for (std::int64_t& stride : array.strides) stride *= 2;
  array.shape.back() = 2 * shape.back() - (odd ? 1 : 0);
  array.strides.back() = 1;
  return array;
}

Array Array::broadcast(const Shape& full) const {
  Array array = *this;
  array.strides.insert(array.strides.begin(), full.size() - shape.size(), 0);
  array.shape = full;
  return array;
}

bool Array::steps_backwards() const {
  return std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; });
}

bool Array::has_distinct_elements(int repeatable) const {
  PerDimension<std::pair<std::int64_t, std::int64_t>> steps;
  for (int i = 0; i < dimensions(); ++i) {
    if (shape[i] > 1 && (i >= repeatable || strides[i] != 0))
      steps.emplace_back(strides[i], shape[i]);
  }
  std::ranges::sort(steps);
  std::int64_t covered = 1;
  for (const auto& [stride, extent] : steps) {
    if (stride < covered) return false;
    covered += stride * (extent - 1);
  }
  return true;
}

bool Array::may_overlap(const Array& other) const {
  return !empty() && !other.empty() && data < end_of(other) && other.data < end_of(*this);
}

std::string text_of(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

using std::int64_t;

void require_shape(const Array& array, const std::vector<Size>& wanted, std::string_view when) {
  const auto fits = [](int64_t size, const Size& asked) {
    return asked.index() == 1 || asked == Size(size);
  };
  if (std::ranges::equal(array.shape, wanted, fits)) return;
  std::vector<std::string> sizes;
  for (const Size& size : wanted)
    sizes.push_back(std::visit([](auto each) { return fmt::to_string(each); }, size));
  throw InvalidArgument(fmt::format("{}{} has shape {}, but needs ({}{})", when, array.name,
                                    text_of(array.shape), fmt::join(sizes, ", "),
                                    sizes.size() == 1 ? "," : ""));
}

Shape result_shape(const Array& a, const Array& b, bool linear) {
  const auto refuse = [&](const std::string& reason) {
    throw InvalidArgument(fmt::format("{} has shape {} and {} has shape {}: {}", a.name,
                                      text_of(a.shape), b.name, text_of(b.shape), reason));
  };
  if (a.dimensions() == 0 || b.dimensions() == 0) refuse("each needs at least one dimension");
  if (linear && b.dimensions() != 2) refuse("a weight has two dimensions");
  const int64_t depth = b.shape[k_dimension(b, linear)];
  if (a.shape.back() != depth) {
    refuse(fmt::format("the summed dimensions, {} and {}, must be equal", a.shape.back(), depth));
  }
  Shape result;
  for (int back = std::max(batch_dimensions(a), batch_dimensions(b)); back > 0; --back) {
    const auto extent = [&](const Array& of) {
      return back <= batch_dimensions(of) ? of.shape[batch_dimensions(of) - back] : 1;
    };
    if (extent(a) != extent(b) && extent(a) != 1 && extent(b) != 1) {
      refuse("their batch dimensions do not broadcast");
    }
    result.push_back(extent(a) == 1 ? extent(b) : extent(a));
  }
  if (a.dimensions() > 1) result.push_back(a.shape[a.dimensions() - 2]);
  if (b.dimensions() > 1) result.push_back(b.shape[n_dimension(b, linear)]);
  return result;
}

bool broadcasts_to(const Shape& shape, const Shape& full) {
  const auto fits = [](int64_t extent, int64_t wanted) { return extent == wanted || extent == 1; };
  return shape.size() <= full.size() &&
         std::equal(shape.rbegin(), shape.rend(), full.rbegin(), fits);
}

void check_broadcast(const Array& addend, const Shape& result) {
  if (broadcasts_to(addend.shape, result)) return;
  throw InvalidArgument(fmt::format("{} has shape {}, which does not broadcast to the result's, {}",
                                    addend.name, text_of(addend.shape), text_of(result)));
}

}  // namespace gemmloom::python
