// How a kernel's inputs are coded, and what its epilogue adds to the plain one.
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
  X(bool, by_fours, false) /* four neighbouring scales along K are loaded and staged as one */ \
  X(bool, rebased, false) /* MX scales are applied as codes are widened, but for a run's largest */
// clang-format on

/// A rebased run's largest block is widened to 2^this times its codes' values.
constexpr int rebased_bits = 13;
constexpr int mx_block = 32, rebased_run = 4 * mx_block;

struct Coding {
  GEMMLOOM_FIELDS(GEMMLOOM_CODING)

  constexpr bool has_outer_scale() const { return scaling == Scaling::outer || nested; }
  /// Whether its scales travel with each K tile.
  constexpr bool stages_scales() const { return scaling >= Scaling::promoted; }
  constexpr bool operator==(const Coding&) const = default;
};

/// As the public one. With `none`, values are cast to codes as they are.
enum class ScaleRule : u8 { ratio, round_up, ocp, given, none };

constexpr bool finds_scales(ScaleRule rule) { return rule < ScaleRule::given; }

constexpr int max_tensors = 8;

// clang-format off
#define GEMMLOOM_FUSION(X) \
  /* The user's B has a gate half and an up half, and tiles hold runs of each in turn. */ \
  X(bool, gated, false) \
  /* The kernel's text defines a UserExpression, which takes the activation's place. */ \
  X(bool, expression, false) \
  /* How many outputs that has besides D and, if any, how many inputs that are as large. */ \
  X(u8, outputs, 0) X(u8, whole_inputs, 0) \
  /* The output is f32, in the workspace, and another kernel makes D's codes from it. */ \
  X(bool, quantized_later, false) \
  /* The scales of an output of codes. Rows and columns are the kernel's. */ \
  X(ScaleRule, rule, ScaleRule::none) \
  X(Type, scale_type, Type::f32) \
  X(bool, scale_by_row, false) /* else a whole strip's rows share them */ \
  X(u8, scale_columns, 0) /* each aligned run of this many shares them */
// clang-format on

struct Fusion {
  GEMMLOOM_FIELDS(GEMMLOOM_FUSION)

  constexpr bool any() const { return *this != Fusion{}; }
  constexpr bool operator==(const Fusion&) const = default;
};

}  // namespace gemmloom::detail
