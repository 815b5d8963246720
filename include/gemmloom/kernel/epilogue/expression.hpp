// All that a user's expression can call, and what the text of its kernel defines.
#pragma once

#include "gemmloom/kernel/arch/fast_math.hpp"
#include "gemmloom/kernel/arch/memory.hpp"

namespace gemmloom::detail {

constexpr float log2_of_e = 1.44269504F;

GEMMLOOM_INLINE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-log2_of_e * x)); }

/// The standard normal distribution, from the tail's approximation 26.2.17 in Abramowitz and
/// Stegun.
GEMMLOOM_INLINE float normal_distribution(float x) {
  constexpr float terms[] = {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F,
                             0.319381530F};
  constexpr float density_at_zero = 0.398942280F;
  const float t = fast_reciprocal(1 + 0.2316419F * (x < 0 ? -x : x));
  float series = 0;
  GEMMLOOM_UNROLL
  for (const float term : terms) series = fused_multiply_add(series, t, term);
  const float tail = series * t * density_at_zero * fast_exp2(-0.5F * log2_of_e * x * x);
  return x < 0 ? tail : 1 - tail;
}

/// A NaN stays one.
template <Activation Kind, class T>
GEMMLOOM_INLINE T activate(T x) {
  if constexpr (Kind == Activation::relu) {
    return x < 0 ? 0 : x;
  } else if constexpr (Kind == Activation::gelu) {
    return x * normal_distribution(x);
  } else if constexpr (Kind == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2 u), and the factor is 2 sqrt(2 / pi).
    return x * sigmoid(1.59576912F * x * (1 + 0.044715F * x * x));
  } else if constexpr (Kind == Activation::silu) {
    return x * sigmoid(x);
  } else {
    return x;
  }
}

/// A side that a tensor is not read `by` is broadcast. Rows and columns are the user's. A mask's
/// type is int8.
struct TensorUse {
  Type type;
  bool by_row, by_column;
  bool written;  // it is an output
  bool vectors;  // its rows are whole, aligned vectors
};

/// Has `count`, `tensors`, which are TensorUses, and `of(sum, up, row, column, elements)`, which
/// sets the elements of outputs.
template <Spec S>
struct UserExpression;

namespace expression {

/// A float that any literal converts to, so none brings in f64. Each operation rounds once, so an
/// expression has the same bits in every kernel.
struct Real {
  float value;

  template <class Number>
  requires requires(Number number) { static_cast<float>(number); }
  // NOLINTNEXTLINE(google-explicit-constructor)
  GEMMLOOM_INLINE Real(Number number) : value(static_cast<float>(number)) {}
  GEMMLOOM_INLINE explicit operator float() const { return value; }
  GEMMLOOM_INLINE explicit operator bool() const { return value != 0; }
};

GEMMLOOM_INLINE Real operator+(Real x) { return x; }
GEMMLOOM_INLINE Real operator-(Real x) { return -x.value; }
GEMMLOOM_INLINE Real operator+(Real x, Real y) { return unfused_add(x.value, y.value); }
GEMMLOOM_INLINE Real operator-(Real x, Real y) { return unfused_add(x.value, -y.value); }
GEMMLOOM_INLINE Real operator*(Real x, Real y) { return unfused_multiply(x.value, y.value); }
GEMMLOOM_INLINE Real operator/(Real x, Real y) {
  return quotient<false>(x.value, y.value, rounded_reciprocal(y.value));
}
GEMMLOOM_INLINE bool operator==(Real x, Real y) { return x.value == y.value; }
GEMMLOOM_INLINE bool operator!=(Real x, Real y) { return x.value != y.value; }
GEMMLOOM_INLINE bool operator<(Real x, Real y) { return x.value < y.value; }
GEMMLOOM_INLINE bool operator<=(Real x, Real y) { return x.value <= y.value; }
GEMMLOOM_INLINE bool operator>(Real x, Real y) { return x.value > y.value; }
GEMMLOOM_INLINE bool operator>=(Real x, Real y) { return x.value >= y.value; }

GEMMLOOM_INLINE Real relu(Real x) { return activate<Activation::relu>(x.value); }
GEMMLOOM_INLINE Real gelu(Real x) { return activate<Activation::gelu>(x.value); }
GEMMLOOM_INLINE Real gelu_tanh(Real x) { return activate<Activation::gelu_tanh>(x.value); }
GEMMLOOM_INLINE Real silu(Real x) { return activate<Activation::silu>(x.value); }
GEMMLOOM_INLINE Real sigmoid(Real x) { return detail::sigmoid(x.value); }
GEMMLOOM_INLINE Real exp(Real x) { return fast_exp2(log2_of_e * x.value); }
GEMMLOOM_INLINE Real log(Real x) { return Real{fast_log2(x.value)} * 0.693147181F; }
GEMMLOOM_INLINE Real sqrt(Real x) { return fast_sqrt(x.value); }
GEMMLOOM_INLINE Real rsqrt(Real x) { return fast_rsqrt(x.value); }
GEMMLOOM_INLINE Real abs(Real x) { return x <= 0 ? 0 - x : x; }

GEMMLOOM_INLINE Real tanh(Real x) {
  // Near 0 the sigmoid's form cancels, and the series is short.
  const float square = x.value * x.value;
  float series = fused_multiply_add(square, -17.0F / 315, 2.0F / 15);
  series = fused_multiply_add(square, fused_multiply_add(square, series, -1.0F / 3), 1.0F);
  const Real far = fused_multiply_add(2.0F, detail::sigmoid(2 * x.value), -1.0F);
  return square < 0x1p-4F ? x * series : far;
}

GEMMLOOM_INLINE Real erf(Real x) {
  // As for tanh. These are the terms of Maclaurin's series, times 2 / sqrt(pi).
  constexpr float terms[] = {-8.54832702e-4F, 5.22397763e-3F, -2.68661706e-2F,
                             0.112837917F,    -0.376126389F,  1.12837917F};
  const float square = x.value * x.value;
  float series = 0;
  GEMMLOOM_UNROLL
  for (const float term : terms) series = fused_multiply_add(series, square, term);
  const Real far = fused_multiply_add(2.0F, normal_distribution(1.41421356F * x.value), -1.0F);
  return square < 0.25F ? x * series : far;
}

/// With C's special cases.
GEMMLOOM_INLINE Real pow(Real x, Real y) {
  const float base = abs(x).value;
  const float size = base == 1 ? 1 : fast_exp2(y.value * fast_log2(base));
  if (x == 1 || y == 0) return 1;
  if (y != y) return y;
  // From 2^24 on, every float is even.
  const bool small = abs(y) < 0x1p24F;
  const int whole = static_cast<int>(small ? y.value : 0);
  if (small && y != whole) return x < 0 && base <= 0x1.fffffep127F ? fast_log2(x.value) : size;
  return bits_as<int>(x.value) < 0 && whole % 2 != 0 ? -size : size;
}

// A NaN in any argument gives one.
GEMMLOOM_INLINE Real min(Real x, Real y) { return x <= y ? x : y < x ? y : x + y; }
GEMMLOOM_INLINE Real max(Real x, Real y) { return x >= y ? x : y > x ? y : x + y; }
GEMMLOOM_INLINE Real clamp(Real x, Real least, Real most) { return min(max(x, least), most); }

}  // namespace expression

}  // namespace gemmloom::detail
