// What an epilogue does beyond its addends and activation.
#pragma once

#include "gemmloom/kernel/core/fields.hpp"
#include "gemmloom/kernel/core/numbers.hpp"

namespace gemmloom::detail {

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
