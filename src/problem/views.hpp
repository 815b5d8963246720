// Checks of one view, or of one matrix's scales. Each throws an Error that names the first fault.
#pragma once

#include "problem/problem.hpp"

namespace gemmloom {

/// An addend is read by elements, so any strides will do.
enum class Use { factor, addend, result };

void check_view(const ConstView& view, std::string_view name, Use use);
void check_shape(const ConstView& view, std::string_view name, std::int64_t rows,
                 std::int64_t columns, std::int64_t batch);
void check_indices(const ConstView& view, std::string_view name, std::int64_t count);
/// 4-bit codes must lie in pairs along a row or, if `down`, along a column.
void check_pairs(const ConstView& view, std::string_view name, bool down);

/// A stride that is never stepped along may be anything, so it is capped to be safe to multiply.
Layout layout_of(const ConstView& view);

inline Matrix matrix_of(const ConstView& view, std::int64_t batch = 1) {
  return {view.rows, view.columns, batch, element_bytes(view.dtype), layout_of(view)};
}

/// The scales of `codes`, whose K runs along its rows or, if `k_down`, down its columns.
ScaleGrid describe_scales(const Scales& scales, const ConstView& codes, std::string_view name,
                          bool k_down, std::int64_t batch);
ScaleGrid describe_scales(const OutputScales& scales, const ConstView& codes,
                          std::string_view name);

/// Fills in those fields of a problem whose others are set, or throws an Error.
void describe_fusion(Problem& problem, const View& d, const Options& options);

/// Each workgroup reads the groups' sizes in turn.
constexpr std::int64_t max_groups = 1 << 16;

/// The number of groups or, with none, D's batch.
std::int64_t count_groups(const ConstView& a, const ConstView& b, const View& d,
                          const Options& options);

/// A's rows if `a_rows` picks from them, and otherwise 0.
std::int64_t gathered_rows(const ConstView& a, const View& d, const Options& options);

}  // namespace gemmloom
