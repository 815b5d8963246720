// The values that tensor cores see in their inputs' bits, from the formats' specifications. Kernels
// decode with code of their own, so that each is a check on the other.
#pragma once

#include "gemmloom/kernel/core/numbers.hpp"
#include "support/basics.hpp"

namespace gemmloom::emulator {

using CodeValues = std::array<float, 256>;

/// The value of each code of int8, e2m1, or an 8-bit float.
const CodeValues& code_values(detail::Type type);

/// Code number `index` of those packed at `codes`.
inline unsigned code_at(detail::Type type, const void* codes, int index) {
  const auto* bytes = static_cast<const detail::u8*>(codes);
  if (detail::elements_per_unit(type) == 1) return bytes[index];
  return bytes[index / 2] >> (index % 2 * 4) & 0xfU;
}

/// Of an E8M0 code. The product of any two is a normal double, or NaN.
double scale_value(detail::u8 code);

/// Element number `index` of the packed values at `values`.
template <detail::Type Input>
detail::Sum<Input> element(const void* values, int index) {
  using detail::Type;
  using detail::u32;
  detail::Stored<Input> stored;
  std::memcpy(&stored, static_cast<const std::byte*>(values) + index * sizeof stored,
              sizeof stored);
  if constexpr (Input == Type::bf16) {
    return std::bit_cast<float>(u32{stored} << 16);
  } else if constexpr (Input == Type::f16) {
    const u32 magnitude = stored & 0x7fffU;
    // Subnormals are converted from integers, so that a host that flushes them changes nothing.
    const float value = magnitude < 0x400    ? static_cast<float>(magnitude) * 0x1p-24F
                        : magnitude < 0x7c00 ? std::bit_cast<float>((magnitude << 13) + (112 << 23))
                                             : std::bit_cast<float>(magnitude << 13 | 0x7f80'0000);
    return std::bit_cast<float>(std::bit_cast<u32>(value) | (stored & 0x8000U) << 16);
  } else if constexpr (Input == Type::tf32) {
    return std::bit_cast<float>(std::bit_cast<u32>(stored) & ~u32{0x1fff});
  } else if constexpr (detail::is_code(Input)) {
    static_assert(detail::elements_per_unit(Input) == 1);
    static const CodeValues& table = code_values(Input);
    return table[stored];
  } else {
    return stored;
  }
}

/// An int32 that a float holds the bits of, plus `product`, wrapping round as the hardware does.
/// One instruction's int8 products add up to under 2^24, so they are exact as floats.
inline float add_to_int32(float bits, float product) {
  return std::bit_cast<float>(std::bit_cast<detail::u32>(bits) +
                              static_cast<detail::u32>(static_cast<int>(product)));
}

/// sums = a b, in loops that vectorise along a row.
template <class Value, int Rows, int Depth, int Columns>
void multiply_into(Value (&sums)[Rows][Columns], const Value (&a)[Rows][Depth],
                   const Value (&b)[Depth][Columns]) {
  for (int row = 0; row < Rows; ++row) {
    Value line[Columns] = {};
    for (int k = 0; k < Depth; ++k) {
      for (int column = 0; column < Columns; ++column) line[column] += a[row][k] * b[k][column];
    }
    std::memcpy(sums[row], line, sizeof line);
  }
}

/// Each of NVIDIA's matrix instructions takes this much of K.
constexpr int step_bytes = 32;

/// Calls `use<A, B>()` if NVIDIA has an instruction for these types, and says whether it has.
template <class Use>
bool with_nvidia_inputs(detail::Type a, detail::Type b, Use&& use) {
  using enum detail::Type;
  const auto either = [&]<detail::Type A, detail::Type B = A>() {
    if (a != A || b != B) return false;
    use.template operator()<A, B>();
    return true;
  };
  return either.template operator()<bf16>() || either.template operator()<f16>() ||
         either.template operator()<tf32>() || either.template operator()<f64>() ||
         either.template operator()<int8>() || either.template operator()<e4m3>() ||
         either.template operator()<e5m2>() || either.template operator()<e4m3, e5m2>() ||
         either.template operator()<e5m2, e4m3>();
}
inline bool nvidia_takes(detail::Type a, detail::Type b) {
  return with_nvidia_inputs(a, b, []<detail::Type, detail::Type>() {});
}

/// Calls `put(row, k, value)` for what `lane` holds in registers of a wave's 16 rows of A. It holds
/// runs along K: as many elements as fill a register, or one f64.
template <detail::Type Input, class Put>
void unpack_held_a(const void* registers, int lane, Put&& put) {
  constexpr int run = detail::greater(4 / detail::bytes_of(Input), 1);
  for (int word = 0; word < 16 / (run * detail::bytes_of(Input)); ++word) {
    for (int i = 0; i < run; ++i) {
      put(lane / 4 + word % 2 * 8, (word / 2 * 4 + lane % 4) * run + i,
          element<Input>(registers, word * run + i));
    }
  }
}

/// A block of 16 x 8 sums, as both mma.sync and wgmma deal it out to a wave.
template <detail::Type Input>
struct BlockProduct {
  static constexpr int rows = 16, columns = 8, lanes = 32;
  static constexpr int depth = step_bytes / detail::bytes_of(Input);
  using Value = detail::Sum<Input>;
  using A = Value[rows][depth];
  using B = Value[depth][columns];

  Value sums[rows][columns];

  BlockProduct(const A& a, const B& b) { multiply_into(sums, a, b); }

  /// Gives `lane` its four sums.
  void deal(int lane, Value* d, bool accumulate) const {
    for (int i = 0; i < 4; ++i) {
      const Value sum = sums[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
      if constexpr (Input == detail::Type::int8) {
        d[i] = add_to_int32(accumulate ? d[i] : 0, sum);
      } else {
        d[i] = accumulate ? d[i] + sum : sum;
      }
    }
  }
};

}  // namespace gemmloom::emulator
