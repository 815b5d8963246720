#include "select/intensity.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "select/partition.hpp"

namespace gemmloom {

std::string_view name_of(SizeClass size_class) {
  constexpr std::array<std::string_view, 4> names = {"small", "medium", "large", "very_large"};
  return names.at(static_cast<std::size_t>(size_class));
}

Intensity::Intensity(const Problem& problem, const Chip& chip, const CutOffs& cut_offs) {
  const auto m = static_cast<double>(typical_rows(problem));
  const auto n = static_cast<double>(problem.n);
  const auto k = static_cast<double>(typical_depth(problem));
  value = static_cast<std::int64_t>(2 * m * n * k / std::max(m * n + n * k + m * k, 1.0));
  of_cube = 2 * std::cbrt(problem.multiply_adds()) / 3;

  const detail::Type a = multiplied_type(problem, chip.target);
  const detail::Type b = is_code(a) ? kernel_type(problem.b_input) : a;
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

}  // namespace gemmloom
