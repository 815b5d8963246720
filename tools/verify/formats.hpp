// How verification reads, rounds and writes numbers. The host's and the GPUs' compilers all compile
// this text, the GPUs' without its #include lines. It shares nothing with the kernels under test.
#pragma once

#include "workload/scramble.hpp"

#include <cmath>
#include <cstring>

// For functions with many callers, which take a GPU's compiler several times as long to inline.
#if defined(__CUDACC__)
#define GEMMLOOM_CALLED static __noinline__
#elif defined(__AMDGCN__)
#define GEMMLOOM_CALLED [[gnu::noinline]] static
#else
#define GEMMLOOM_CALLED inline
#endif

namespace gemmloom::tools::plain {

using Index = long long;

constexpr Word poison_word = ~Word{0};

/// In the order of gemmloom::DType.
enum class Format {
  bf16,
  f16,
  f32,
  f64,
  e4m3,
  e5m2,
  e4m3_fnuz,
  e5m2_fnuz,
  int8,
  int4,
  e2m1,
  e8m0,
  int32
};

constexpr bool is_code(Format format) { return format >= Format::e4m3 && format <= Format::e2m1; }
constexpr bool is_nibble(Format format) { return format == Format::int4 || format == Format::e2m1; }
constexpr bool is_integer(Format format) {
  return format == Format::int8 || format == Format::int4 || format == Format::int32;
}

/// 1 for nibbles, which share it.
constexpr int size_of(Format format) {
  if (format == Format::f32 || format == Format::int32) return 4;
  return format == Format::f64 ? 8 : format < Format::f32 ? 2 : 1;
}

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline double infinity() { return same_bits<double>(Word{0x7ff} << 52); }
inline double not_a_number() { return same_bits<double>(poison_word); }
inline bool is_finite(double value) { return fabs(value) < infinity(); }
inline bool is_nan(double value) { return !(fabs(value) <= infinity()); }
inline double held_within(double value, double low, double high) {
  return value < low ? low : value > high ? high : value;
}

/// A binary floating-point format of up to 32 bits.
struct Floating {
  int fraction_bits, bias;
  double largest;
  unsigned sign;
};

constexpr Floating floating_of(Format format) {
  switch (format) {
    case Format::bf16:
      return {7, 127, 0x1.fep127, 0x8000};
    case Format::f16:
      return {10, 15, 65504, 0x8000};
    case Format::e4m3:
      return {3, 7, 448, 0x80};
    case Format::e5m2:
      return {2, 15, 57344, 0x80};
    case Format::e4m3_fnuz:
      return {3, 8, 240, 0x80};
    case Format::e5m2_fnuz:
      return {2, 16, 57344, 0x80};
    case Format::e2m1:
      return {1, 1, 6, 0x8};
    default:
      return {23, 127, 0x1.fffffep127, 0x80000000};
  }
}

inline float from_bf16(unsigned bits) { return same_bits<float>(bits << 16); }

inline float from_f16(unsigned bits) {
  const unsigned sign = (bits & 0x8000U) << 16;
  const unsigned rest = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00U) == 0x7c00U) return same_bits<float>(sign | rest | 0x7f800000U);
  return same_bits<float>(sign | rest) * 0x1p112F;  // moves the bias; right for subnormals too
}

/// A format of 8 bits or fewer. An int4 is its unsigned code.
inline double from_small(Format format, unsigned bits) {
  if (format == Format::int4) return bits;
  if (format == Format::int8) return bits < 128 ? bits : bits - 256.0;
  if (format == Format::e8m0) {
    return bits == 255 ? not_a_number() : scalbn(1.0, static_cast<int>(bits) - 127);
  }
  const bool one_zero = format == Format::e4m3_fnuz || format == Format::e5m2_fnuz;
  if (one_zero && bits == 0x80) return not_a_number();
  const Floating form = floating_of(format);
  const unsigned unit = 1U << form.fraction_bits;
  const unsigned rest = bits & (form.sign - 1);
  const int field = static_cast<int>(rest >> form.fraction_bits);
  const double significand = (rest & (unit - 1)) + (field == 0 ? 0 : unit);
  double size = scalbn(significand, (field == 0 ? 1 : field) - form.bias - form.fraction_bits);
  if (size > form.largest)
    size = format == Format::e5m2 && rest == 0x7c ? infinity() : not_a_number();
  return (bits & form.sign) != 0 ? -size : size;
}

/// The exponent that `value` has in `form`.
inline int exponent_in(const Floating& form, double value) {
  const int exponent = value == 0 ? -form.bias : ilogb(value);
  return exponent > -form.bias ? exponent : 1 - form.bias;
}

/// The nearest value of `format`, with ties to even. Past its range, a code saturates and a float
/// is infinite. An e8m0 must be a power of two already.
GEMMLOOM_CALLED double round_to(Format format, double value) {
  if (format == Format::f64 || format == Format::e8m0) return value;
  if (format == Format::int8) return held_within(rint(value), -128, 127);
  if (format == Format::int4) return held_within(rint(value), 0, 15);
  if (format == Format::int32) return rint(value);
  const Floating form = floating_of(format);
  if (is_code(format)) value = held_within(value, -form.largest, form.largest);
  if (!(fabs(value) < 0x1p1000)) return value;
  const int last_place = exponent_in(form, value) - form.fraction_bits;
  const double rounded = scalbn(rint(scalbn(value, -last_place)), last_place);
  return fabs(rounded) <= form.largest ? rounded : copysign(infinity(), value);
}

/// The inverse of from_small, for a finite `value`, which it rounds.
GEMMLOOM_CALLED unsigned to_small(Format format, double value) {
  const double rounded = round_to(format, value);
  if (is_integer(format)) return static_cast<unsigned>(static_cast<int>(rounded)) & 0xffU;
  if (format == Format::e8m0) return ilogb(rounded) + 127;
  const Floating form = floating_of(format);
  const int exponent = exponent_in(form, rounded);
  // A normal number's leading one carries into the exponent's field.
  const auto significand =
      static_cast<unsigned>(scalbn(fabs(rounded), form.fraction_bits - exponent));
  const auto field = static_cast<unsigned>(exponent + form.bias - 1);
  return (rounded < 0 ? form.sign : 0) + (field << form.fraction_bits) + significand;
}

GEMMLOOM_CALLED double load_element(const void* first, Format format, Index offset) {
  if (format == Format::f64) return static_cast<const double*>(first)[offset];
  if (format == Format::f32) return static_cast<const float*>(first)[offset];
  if (format == Format::int32) return static_cast<const int*>(first)[offset];
  if (size_of(format) == 2) {
    const unsigned bits = static_cast<const unsigned short*>(first)[offset];
    return format == Format::f16 ? from_f16(bits) : from_bf16(bits);
  }
  const auto* bytes = static_cast<const unsigned char*>(first);
  return from_small(format,
                    is_nibble(format) ? bytes[offset / 2] >> offset % 2 * 4 & 15U : bytes[offset]);
}

/// Offsets and strides count elements.
struct Matrix {
  void* first;
  Format format;
  Index batch, rows, columns;
  Index batch_stride, row_stride, column_stride;

  [[nodiscard]] bool present() const { return first != nullptr; }
  [[nodiscard]] Index count() const { return batch * rows * columns; }

  [[nodiscard]] Index offset(Index matrix, Index row, Index column) const {
    return matrix * batch_stride + row * row_stride + column * column_stride;
  }

  [[nodiscard]] Matrix transposed() const {
    return {first, format, batch, columns, rows, batch_stride, column_stride, row_stride};
  }

  template <class T>
  [[nodiscard]] T& at(Index offset) const {
    return static_cast<T*>(first)[offset];
  }

  [[nodiscard]] double load(Index offset) const { return load_element(first, format, offset); }
  [[nodiscard]] double load(Index matrix, Index row, Index column) const {
    return load(offset(matrix, row, column));
  }

  /// Rounds `value` to the format. Two threads cannot store the nibbles of one byte.
  void store(Index offset, double value) const {
    const auto single = static_cast<float>(round_to(format, value));
    if (format == Format::f64) {
      at<double>(offset) = value;
    } else if (format == Format::f32) {
      at<float>(offset) = single;
    } else if (format == Format::bf16) {
      at<unsigned short>(offset) = same_bits<unsigned>(single) >> 16;
    } else if (format == Format::f16) {
      const auto bits = same_bits<unsigned>(single * 0x1p-112F);
      at<unsigned short>(offset) = (bits >> 16 & 0x8000U) | (bits >> 13 & 0x7fffU);
    } else if (format == Format::int32) {
      at<int>(offset) = static_cast<int>(value);
    } else if (is_nibble(format)) {
      const Index shift = offset % 2 * 4;
      auto& byte = at<unsigned char>(offset / 2);
      byte = (byte & 0xf0U >> shift) | to_small(format, value) << shift;
    } else {
      at<unsigned char>(offset) = to_small(format, value);
    }
  }

  /// Not for nibbles.
  void store_poison(Index offset) const {
    if (size_of(format) == 8) at<Word>(offset) = poison_word;
    if (size_of(format) == 4) at<unsigned>(offset) = static_cast<unsigned>(poison_word);
    if (size_of(format) == 2) at<unsigned short>(offset) = static_cast<unsigned short>(poison_word);
    if (size_of(format) == 1) at<unsigned char>(offset) = static_cast<unsigned char>(poison_word);
  }
};

/// The scales of a matrix of rows x K. Start from Scaling{}, which is none.
struct Scaling {
  Matrix values, zero_points, group_index, outer;
  Index block_rows, block_k;  // 0 is the whole side
  Index row_offset, k_offset;
  /// Whether a value is rounded to f32 and then to `rounded_to`.
  bool rounds;
  Format rounded_to;

  [[nodiscard]] Index row_block(Index row) const {
    return block_rows == 0 ? 0 : (row + row_offset) / block_rows;
  }
  [[nodiscard]] Index k_block(Index k) const {
    if (!group_index.present()) return block_k == 0 ? 0 : (k + k_offset) / block_k;
    const auto last = static_cast<double>(values.columns - 1);
    return static_cast<Index>(held_within(group_index.load(k), 0, last));
  }
};

/// One value of a matrix of rows x K, which need not hold codes.
inline double value_of(const Matrix& codes, const Scaling& scaling, Index matrix, Index row,
                       Index k) {
  const double code = codes.load(matrix, row, k);
  double zero_point = codes.format == Format::int4 ? 8 : 0;
  if (!scaling.values.present()) return code - zero_point;
  const Index i = scaling.row_block(row);
  const Index j = scaling.k_block(k);
  if (scaling.zero_points.present()) zero_point = scaling.zero_points.load(matrix, i, j);
  const double value = (code - zero_point) * scaling.values.load(matrix, i, j);
  const double outer = scaling.outer.present() ? scaling.outer.load(matrix, row, 0) : 1;
  return outer *
         (scaling.rounds ? round_to(scaling.rounded_to, round_to(Format::f32, value)) : value);
}

/// In the order of gemmloom::ScaleRule.
enum class Rule { ratio, round_up, ocp, given };

/// The scale of a block whose largest magnitude is `x`. It never falls as `x` rises, and is never
/// 0 or infinite.
GEMMLOOM_CALLED double scale_for(Rule rule, Format codes, Format scale, double x) {
  const double largest = floating_of(codes).largest;
  const bool half = scale == Format::f16;
  const double least = half ? 0x1p-24 : 0x1p-127;
  if (rule == Rule::ratio) {
    const double ratio = round_to(Format::f32, x / largest);
    return round_to(scale, held_within(ratio, least, floating_of(scale).largest));
  }
  x = held_within(x, 0x1p-200, 0x1p200);
  double power = scalbn(1.0, ilogb(x) - ilogb(largest));
  if (rule == Rule::round_up && power * largest < x) power *= 2;
  return held_within(power, least, half ? 0x1p15 : 0x1p127);
}

}  // namespace gemmloom::tools::plain
