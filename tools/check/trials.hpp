// The small products that take a kernel down each of its paths.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/problem.hpp"
#include "select/config.hpp"

namespace gemmloom::check {

struct Trial {
  Problem problem;
  Config config;
  /// The K tiles that all workgroups multiply between them; with uneven groups, about that.
  std::int64_t total_k_tiles = 0;
  /// As `Operands` has them.
  std::vector<std::int32_t> group_sizes{}, a_rows{};
};

/// The most K tiles worth trying: two laps of the stages, and then both halves of a double step.
constexpr int most_k_tiles(const detail::Spec& spec) { return 2 * spec.stages + 2; }

/// Products with the types and layouts of `like`, in which workgroups run `k_tiles` K tiles at a
/// time. They keep `config`'s Spec, and so its kernel, and choose its launch values anew.
std::vector<Trial> trials_of(const Problem& like, const Config& config, int k_tiles);

/// A product in which each workgroup of one cluster runs `k_tiles` K tiles, and no more.
Trial single_tile(const Problem& like, const Config& config, int k_tiles);

/// One tile with no ragged edge, for a kernel that has no cluster.
Trial whole_tile(const Problem& like, const Config& config, int k_tiles);

}  // namespace gemmloom::check
