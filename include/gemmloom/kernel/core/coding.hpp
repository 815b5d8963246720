// How a quantised operand lies in memory, and where its scales are applied.
#pragma once

#include "gemmloom/kernel/core/fields.hpp"
#include "gemmloom/kernel/core/numbers.hpp"

namespace gemmloom::detail {

enum class Scaling : u8 {
  none,
  outer,        // the same all along K: the epilogue applies it
  promoted,     // to each run of K's sums, as they are added to the rest
  decoded,      // to each code, as it is widened to the instruction's type
  instruction,  // by gfx950's scaled MFMA
};

// clang-format off
#define GEMMLOOM_CODING(X) \
  X(bool, coded, false) /* else the elements have the instruction's type, and `type` is unused */ \
  X(Type, type, Type::bf16) \
  X(Scaling, scaling, Scaling::none) \
  X(Type, scale_type, Type::f32) \
  X(bool, zero_points, false) \
  X(bool, indexed, false) /* a table gives each K index its block */ \
  X(int, scale_rows, 1) /* each aligned run of this many rows of a tile shares its scales */ \
  X(bool, per_tensor, false) /* its outer scale is the same in every row */ \
  X(bool, nested, false) /* it has an outer scale of f32 besides those */ \
  X(bool, by_fours, false) /* four neighbouring scales along K are loaded and staged as one */
// clang-format on

struct Coding {
  GEMMLOOM_FIELDS(GEMMLOOM_CODING)

  constexpr bool has_outer_scale() const { return scaling == Scaling::outer || nested; }
  /// Whether its scales travel with each K tile.
  constexpr bool stages_scales() const { return scaling >= Scaling::promoted; }
  constexpr bool operator==(const Coding&) const = default;
};

}  // namespace gemmloom::detail
