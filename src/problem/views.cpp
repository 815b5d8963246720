#include "problem/views.hpp"

namespace gemmloom {
namespace {

/// Keeps every byte offset far from overflow, and within TMA's limit on strides.
constexpr int64_t max_span_bytes = (int64_t{1} << 40) - (1 << 16);

struct Dimension {
  int64_t extent, stride;
  std::string_view name;
};

}  // namespace

void check_view(const ConstView& view, std::string_view name, Use use) {
  std::array<Dimension, 3> dimensions = {{{view.rows, view.row_stride, "row"},
                                          {view.columns, view.column_stride, "column"},
                                          {view.batch, view.batch_stride, "batch"}}};
  const int size = element_bytes(view.dtype);
  double span = size;
  for (const Dimension& dimension : dimensions) {
    if (dimension.extent < 0 || dimension.extent > max_extent)
      refuse("{}'s {} count is {}: sizes must be from 0 to {}", name, dimension.name,
             dimension.extent, max_extent);
    if (dimension.stride < 0)
      refuse("{}'s {} stride is {}: strides cannot be negative", name, dimension.name,
             dimension.stride);
    span +=
        static_cast<double>(dimension.extent - 1) * static_cast<double>(dimension.stride) * size;
  }
  if (view.rows == 0 || view.columns == 0 || view.batch == 0) return;
  if (span > static_cast<double>(max_span_bytes))
    refuse("{} spans {:.3g} bytes: a matrix must span less than 1 TiB", name, span);

  if (use == Use::addend) return;
  // The matrices of an input's batch may overlap; its rows and columns, and all of D, may not.
  if (use == Use::factor) dimensions[2].extent = 1;
  std::ranges::sort(dimensions, {}, &Dimension::stride);
  int64_t covered = 1;
  for (const Dimension& dimension : dimensions) {
    if (dimension.extent == 1) continue;
    if (dimension.stride < covered)
      refuse("{}'s {} stride is too small: it is {}, and must be at least {}", name, dimension.name,
             dimension.stride, covered);
    covered += dimension.stride * (dimension.extent - 1);
  }
}

void check_shape(const ConstView& view, std::string_view name, int64_t rows, int64_t columns,
                 int64_t batch) {
  if (view.rows != rows || view.columns != columns)
    refuse("{} is {}x{}, but the product needs {}x{}", name, view.rows, view.columns, rows,
           columns);
  if (view.batch != batch && view.batch != 1)
    refuse("{} has a batch of {}, but D has {}: it must be the same, or 1", name, view.batch,
           batch);
}

Layout layout_of(const ConstView& view) {
  const bool empty = view.rows == 0 || view.columns == 0 || view.batch == 0;
  const auto used = [&](int64_t extent, int64_t stride) {
    return extent > 1 && !empty ? stride : std::min<int64_t>(stride, max_extent);
  };
  return {used(view.rows, view.row_stride), used(view.columns, view.column_stride),
          view.batch > 1 && !empty ? view.batch_stride : 0,
          reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0};
}

void check_indices(const ConstView& view, std::string_view name, int64_t count) {
  if (view.dtype == DType::int32 && view.rows == 1 && view.columns == count && view.batch == 1 &&
      (count <= 1 || view.column_stride == 1)) {
    return;
  }
  refuse("{0} must be one contiguous row, 1x{4} of int32, not {1}x{2} of {3}", name, view.rows,
         view.columns, name_of(view.dtype), count);
}

void check_pairs(const ConstView& view, std::string_view name, bool down) {
  if (!is_4_bit(view.dtype) || view.rows == 0 || view.columns == 0) return;
  const Dimension rows{view.rows, view.row_stride, "row"};
  const Dimension columns{view.columns, view.column_stride, "column"};
  const Dimension along = down ? rows : columns;
  if (along.extent > 1 && along.stride != 1)
    refuse("{}'s {} stride is {}: 4-bit codes need 1 along K", name, along.name, along.stride);
  for (const Dimension& other : {down ? columns : rows, {view.batch, view.batch_stride, "batch"}}) {
    if (other.extent == 1 || other.stride % 2 == 0) continue;
    refuse("{}'s {} stride is {}: 4-bit codes need it to be even", name, other.name, other.stride);
  }
}

}  // namespace gemmloom
