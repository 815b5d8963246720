// How a quantised operand lies in memory, and where its scales are applied.
#pragma once

#include "gemmloom/kernel/core/numbers.hpp"

namespace gemmloom::detail {

enum class Scaling : u8 {
  none,
  outer,        // the same all along K: the epilogue applies it
  promoted,     // to each run of K's sums, as they are added to the rest
  decoded,      // to each code, as it is widened to the instruction's type
  instruction,  // by gfx950's scaled MFMA
};

struct Coding {
  bool coded = false;  // else the elements have the instruction's type, and `type` is unused
  Type type = Type::bf16;
  Scaling scaling = Scaling::none;
  Type scale_type = Type::f32;
  bool zero_points = false;
  bool indexed = false;     // a table gives each K index its block
  int scale_rows = 1;       // each aligned run of this many rows of a tile shares its scales
  bool per_tensor = false;  // its outer scale is the same in every row

  /// Whether its scales travel with each K tile.
  constexpr bool stages_scales() const { return scaling >= Scaling::promoted; }
  constexpr bool operator==(const Coding&) const = default;
};

}  // namespace gemmloom::detail
