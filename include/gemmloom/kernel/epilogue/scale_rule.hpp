// From a block's largest magnitude to its scale, and from a value to its quotient by that. The
// epilogue and the kernels that quantise share these, so they give the same bits.
#pragma once

#include "gemmloom/kernel/arch/codes.hpp"
#include "gemmloom/kernel/arch/fast_math.hpp"

namespace gemmloom::detail {

/// A block with a NaN or an infinity gets a NaN. No scale is 0 or infinite.
template <ScaleRule Rule, Type Code, Type T>
GEMMLOOM_INLINE Stored<T> find_scale(u32 largest_bits) {
  constexpr bool half = T == Type::f16;
  float scale = 0;
  if constexpr (Rule == ScaleRule::ratio) {
    constexpr float limit = largest_value(Code);
    scale = greater(quotient<true>(bits_as<float>(largest_bits), limit, 1 / limit),
                    half ? 0x1p-24F : 0x1p-127F);
    if constexpr (half) scale = lesser(scale, 65504.0F);
  } else {
    const int largest = static_cast<int>(largest_bits);
    const int limit = bits_as<int>(largest_value(Code));
    const int exponent = Rule == ScaleRule::ocp ? (largest >> 23) - (limit >> 23)
                                                : (largest - limit + 0x7f'ffff) >> 23;
    scale =
        code_value<Type::e8m0>(127 + lesser(greater(exponent, half ? -24 : -127), half ? 15 : 127));
  }
  if (largest_bits >= infinity_bits) scale = bits_as<float>(nan_bits);
  if constexpr (T == Type::e8m0) {
    return static_cast<u8>(bits_as<u32>(scale) >> 23);
  } else {
    return narrow<T>(scale);
  }
}

/// Divides many values by one scale, of any size. It rounds as f32's division does.
template <ScaleRule Rule>
class Divisor {
  static constexpr bool power_of_two = Rule == ScaleRule::round_up || Rule == ScaleRule::ocp;

 public:
  GEMMLOOM_INLINE explicit Divisor(float scale = 1) : scale_(scale) {
    if constexpr (!power_of_two) {
      // Keeps the reciprocal and the remainders clear of f32's ends.
      const float size = bits_as<float>(magnitude_bits(scale));
      boost_ = size < 0x1p-32F ? 0x1p80F : size > 0x1p32F ? 0x1p-80F : 1;
      scale_ *= boost_;
    }
    reciprocal_ = power_of_two && scale == 0x1p-127F ? 0x1p127F : rounded_reciprocal(scale_);
  }

  GEMMLOOM_INLINE float operator()(float value) const {
    if constexpr (Rule == ScaleRule::none) {
      return value;
    } else if constexpr (power_of_two) {
      return value * reciprocal_;
    } else {
      // Only a given scale can leave a quotient infinite.
      return quotient<Rule != ScaleRule::given>(value * boost_, scale_, reciprocal_);
    }
  }

 private:
  float scale_, boost_ = 1, reciprocal_;
};

}  // namespace gemmloom::detail
