#include "select/chip.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom {
namespace {

using detail::Target;

const std::vector<Chip>& chips() {
  // Clusters cannot span GPCs, so large ones strand SMs.
  constexpr std::array<int, max_cluster_size + 1> hopper = {0, 132, 66, 39, 30, 22, 17, 15, 15};
  static const std::vector<Chip> table = {
      {"h100", Target::sm_90a, 90, 132, 232448, 50 << 20, 3.16e6, 1755, 4096, hopper},
      {"h200", Target::sm_90a, 90, 132, 232448, 60 << 20, 4.5e6, 1755, 4096, hopper},
      {"a100", Target::sm_80, 80, 108, 166912, 40 << 20, 1.8e6, 1410, 2048, {0, 108}},
      {"rtx4090", Target::sm_89, 89, 128, 101376, 72 << 20, 0.95e6, 2520, 512, {0, 128}},
      {"rtx5090", Target::sm_120, 120, 170, 101376, 96 << 20, 1.65e6, 2410, 512, {0, 170}},
      // From AMD's specifications; none was measured.
      {"mi300x", Target::gfx942, 0, 304, 65536, 32 << 20, 5.3e6, 2100, 2048, {0, 304}, 8},
      {"mi355x", Target::gfx950, 0, 256, 163840, 32 << 20, 8e6, 2400, 4096, {0, 256}, 8},
      {"rx6900xt", Target::gfx1030, 0, 80, 65536, 4 << 20, 0.512e6, 2250, 256, {0, 80}},
      {"rx7900xtx", Target::gfx1100, 0, 96, 65536, 6 << 20, 0.96e6, 2500, 512, {0, 96}},
      {"rx9070xt", Target::gfx1201, 0, 64, 65536, 8 << 20, 0.64e6, 2970, 1024, {0, 64}},
  };
  return table;
}

}  // namespace

double Chip::flops_per_clock_on(detail::Type a, detail::Type b) const {
  using detail::Type;
  if (a == Type::f32 || a == Type::f64) return 256;
  if (a == Type::tf32) return flops_per_clock / 2;
  return is_code(a) ? flops_per_clock * 16 / std::max(bits_of(a), bits_of(b)) : flops_per_clock;
}

Chip find_chip(std::string_view name) {
  const auto found = std::ranges::find(chips(), name, &Chip::name);
  if (found != chips().end()) return *found;
  std::vector<std::string> names;
  for (const Chip& chip : chips()) names.push_back(chip.name);
  throw Error(fmt::format("unknown chip '{}': use {}", name, fmt::join(names, ", ")));
}

Chip closest_chip(std::string_view device_name, int compute_capability) {
  if (compute_capability < 80) {
    throw Error(
        fmt::format("{} is sm_{}: gemmloom needs sm_80 or later", device_name, compute_capability));
  }
  if (compute_capability == 90) {
    return find_chip(device_name.find("H200") == std::string_view::npos ? "h100" : "h200");
  }
  return find_chip(compute_capability > 90    ? "rtx5090"
                   : compute_capability == 89 ? "rtx4090"
                                              : "a100");
}

Chip closest_amd_chip(std::string_view device_name, std::string_view target) {
  std::vector<std::string> targets;
  for (const Chip& chip : chips()) {
    if (!is_amd(chip.target)) continue;
    if (name_of(chip.target) == target) return chip;
    targets.emplace_back(name_of(chip.target));
  }
  throw Error(
      fmt::format("{} is {}, but gemmloom needs one of {}. Choose another GPU with "
                  "HIP_VISIBLE_DEVICES, or ask for the emulator",
                  device_name, target, fmt::join(targets, ", ")));
}

}  // namespace gemmloom
