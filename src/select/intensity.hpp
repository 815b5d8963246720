// How much arithmetic a product does for each element that it moves, and what follows from that.
#pragma once

#include "problem/chip.hpp"
#include "problem/problem.hpp"
#include "select/partition.hpp"

namespace gemmloom {

enum class SizeClass { small, medium, large, very_large };
inline std::string_view name_of(SizeClass size_class) {
  constexpr std::array<std::string_view, 4> names = {"small", "medium", "large", "very_large"};
  return names.at(static_cast<std::size_t>(size_class));
}

/// Where the classes end, in multiples of the chip's ridge.
struct CutOffs {
  double small = 0.05;
  double large = 5;
  double very_large = 22;
};

struct Intensity {
  Intensity(const Problem& problem, const Chip& chip, const CutOffs& cut_offs) {
    const auto m = static_cast<double>(typical_rows(problem));
    const auto n = static_cast<double>(problem.n);
    const auto k = static_cast<double>(typical_depth(problem));
    value = static_cast<int64_t>(2 * m * n * k / std::max(m * n + n * k + m * k, 1.0));
    of_cube = 2 * std::cbrt(problem.multiply_adds()) / 3;

    const Type a = multiplied_type(problem, chip.target);
    const Type b = is_code(a) ? kernel_type(problem.b_input) : a;
    peak_flops_per_us = chip.flops_per_clock_on(a, b) * chip.sms * chip.clocks_per_us;
    ridge = peak_flops_per_us / chip.memory_bytes_per_us;

    const double ridges = static_cast<double>(value) / ridge;
    size_class = ridges >= cut_offs.very_large ? SizeClass::very_large
                 : ridges >= cut_offs.large    ? SizeClass::large
                 : ridges > cut_offs.small     ? SizeClass::medium
                                               : SizeClass::small;
    // The two short sides cap a long product's intensity, but it runs as long as its cube does.
    wants_wide_instruction =
        size_class == SizeClass::very_large ||
        (size_class == SizeClass::large && of_cube >= cut_offs.very_large * ridge);
  }

  /// 2MNK / (MN + NK + MK), rounded down, for one matrix of the batch or an average group.
  int64_t value = 0;
  /// That of the cube that has as many multiply-adds as the whole problem.
  double of_cube = 0;
  double peak_flops_per_us = 0;
  /// The peak over the memory's bandwidth.
  double ridge = 0;
  SizeClass size_class = SizeClass::small;
  /// Whether MFMA chips should take the instruction with most work for each operand register.
  bool wants_wide_instruction = false;
};

}  // namespace gemmloom
