#include "backend/emulator/elements.hpp"

namespace gemmloom::emulator {
namespace {

using detail::Type;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// As if every code were a number.
float finite_value(int code, int exponent_bits, int mantissa_bits, int bias) {
  const int one = 1 << mantissa_bits;
  const int mantissa = code % one;
  const int exponent = code / one % (1 << exponent_bits);
  const float magnitude =
      exponent == 0
          ? std::ldexp(static_cast<float>(mantissa), 1 - bias - mantissa_bits)
          : std::ldexp(static_cast<float>(one + mantissa), exponent - bias - mantissa_bits);
  return (code >> (exponent_bits + mantissa_bits) & 1) != 0 ? -magnitude : magnitude;
}

float value_of(Type type, int code) {
  const int magnitude = code & 0x7f;
  switch (type) {
    case Type::e4m3:
      return magnitude == 0x7f ? not_a_number : finite_value(code, 4, 3, 7);
    case Type::e5m2: {
      const float value = finite_value(code, 5, 2, 15);
      if (magnitude == 0x7c) return std::copysign(std::numeric_limits<float>::infinity(), value);
      return magnitude > 0x7c ? not_a_number : value;
    }
    case Type::e4m3_fnuz:
      return code == 0x80 ? not_a_number : finite_value(code, 4, 3, 8);
    case Type::e5m2_fnuz:
      return code == 0x80 ? not_a_number : finite_value(code, 5, 2, 16);
    case Type::e2m1:
      return finite_value(code, 2, 1, 1);
    case Type::int8:
      return static_cast<std::int8_t>(code);
    default:  // no matrix instruction takes it
      return not_a_number;
  }
}

}  // namespace

const CodeValues& code_values(Type type) {
  static const auto tables = [] {
    std::array<CodeValues, static_cast<int>(Type::e8m0) + 1> all{};
    for (std::size_t i = 0; i < all.size(); ++i) {
      for (int code = 0; code < 256; ++code) all[i][code] = value_of(static_cast<Type>(i), code);
    }
    return all;
  }();
  return tables.at(static_cast<int>(type));
}

double scale_value(detail::u8 code) {
  return code == 255 ? not_a_number : std::ldexp(1.0, code - 127);
}

}  // namespace gemmloom::emulator
