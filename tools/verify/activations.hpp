// The reference's activations, in f64. They use plain arithmetic alone, since AMD's compiler is
// given no library. The GPUs' compilers take this text without its #include lines.
#pragma once

#include <cmath>

namespace gemmloom::tools::plain {

/// In the order of gemmloom::Activation.
enum class Curve { none, relu, gelu, gelu_tanh, silu };

/// e^x, with x held within 700 of 0.
inline double exponential(double x) {
  constexpr double log_of_two = 0.6931471805599453;
  const double held = x > 700 ? 700 : x > -700 ? x : -700;
  const double doublings = rint(held / log_of_two);
  const double rest = held - doublings * log_of_two;
  double series = 1;
  for (int n = 13; n > 0; --n) series = 1 + series * rest * (1.0 / n);
  return scalbn(series, static_cast<int>(doublings));
}

inline double hyperbolic_tangent(double x) { return 1 - 2 / (1 + exponential(2 * x)); }

/// 2 / sqrt(pi) e^(-x^2) times the sum of 2^n x^(2n + 1) / (1 3 ... (2n + 1)), where nothing
/// cancels.
inline double error_function(double x) {
  if (!(fabs(x) < 6)) return copysign(1.0, x);
  double sum = x;
  double term = x;
  for (int odd = 3; fabs(term) > 0x1p-53 * fabs(sum); odd += 2) {
    term *= 2 * x * x / odd;
    sum += term;
  }
  return 1.1283791670955126 * exponential(-x * x) * sum;
}

inline double activate(Curve curve, double x) {
  if (curve == Curve::none) return x;
  if (curve == Curve::relu) return x < 0 ? 0 : x;
  if (curve == Curve::gelu) return x * (1 + error_function(x * 0.7071067811865476)) / 2;
  if (curve == Curve::silu) return x / (1 + exponential(-x));
  return x * (1 + hyperbolic_tangent(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
}

}  // namespace gemmloom::tools::plain
