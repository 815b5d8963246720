// Checks of one view, or of one matrix's scales. Each throws an Error that names the first fault.
#pragma once

#include "problem/problem.hpp"

namespace gemmloom {

/// An addend is read by elements, so any strides will do.
enum class Use { factor, addend, result };

/// Whether, for all that sorting shows, these strides and extents keep every element apart.
template <class Steps>
bool keeps_elements_apart(Steps steps) {
  std::ranges::sort(steps);
  int64_t covered = 1;
  return std::ranges::all_of(steps, [&](const auto& step) {
    return step.first >= std::exchange(covered, covered + step.first * (step.second - 1));
  });
}

void check_view(const ConstView& view, std::string_view name, Use use);
void check_shape(const ConstView& view, std::string_view name, int64_t rows, int64_t columns,
                 int64_t batch);
void check_indices(const ConstView& view, std::string_view name, int64_t count);
/// 4-bit codes must lie in pairs along a row or, if `down`, along a column.
void check_pairs(const ConstView& view, std::string_view name, bool down);

/// A stride that is never stepped along may be anything, so it is capped to be safe to multiply.
Layout layout_of(const ConstView& view);

inline Matrix matrix_of(const ConstView& view, int64_t batch = 1) {
  return {view.rows, view.columns, batch, element_bytes(view.dtype), layout_of(view)};
}

/// The scales of `codes`, whose K runs along its rows or, if `k_down`, down its columns.
ScaleGrid describe_scales(const Scales& scales, const ConstView& codes, std::string_view name,
                          bool k_down, int64_t batch);
ScaleGrid describe_scales(const OutputScales& scales, const ConstView& codes,
                          std::string_view name);

/// Each workgroup reads the groups' sizes in turn.
constexpr int64_t max_groups = 1 << 16;

}  // namespace gemmloom
