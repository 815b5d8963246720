// How much arithmetic a product does for each element that it moves, and what follows from that.
#pragma once

#include <cstdint>
#include <string_view>

#include "problem/chip.hpp"
#include "problem/problem.hpp"

namespace gemmloom {

enum class SizeClass { small, medium, large, very_large };
std::string_view name_of(SizeClass size_class);

/// Where the classes end, in multiples of the chip's ridge.
struct CutOffs {
  double small = 0.05;
  double large = 5;
  double very_large = 22;
};

struct Intensity {
  Intensity(const Problem& problem, const Chip& chip, const CutOffs& cut_offs);

  /// 2MNK / (MN + NK + MK), rounded down, for one matrix of the batch or an average group.
  std::int64_t value = 0;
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
