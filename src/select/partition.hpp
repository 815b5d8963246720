// How a configuration cuts a problem into tiles and launches. The cost model and the plan share it.
#pragma once

#include "problem/chip.hpp"
#include "select/coding.hpp"
#include "select/config.hpp"

namespace gemmloom {

/// The most workspace that partial sums may take.
constexpr int64_t max_partial_sum_bytes = 64'000'000;

/// The kernel's operand on one side, as rows x K.
Matrix kernel_operand(const Problem& problem, bool swap, Side side);
/// Whether that is a B that the user has preshuffled.
bool is_preshuffled(const Problem& problem, bool swap, Side side);
/// Whether the kernel must read a padded or decoded copy of that operand.
bool needs_copy(const Problem& problem, const Spec& spec, Side side);

/// Whether the lines of each K tile lie close enough together for AMD's buffer loads.
bool suits_buffer_loads(const Problem& problem, const Spec& spec);

/// The rows of an average group that has any, or else M.
int64_t typical_rows(const Problem& problem);
/// The depth of an average group that has any, or else K.
int64_t typical_depth(const Problem& problem);

/// Only the device knows how many tiles ragged groups have. A launch must allow for the most.
enum class TileCount { most, expected };

/// Tiles here are whole clusters' tiles, and rows and columns are the kernel's. Ragged groups
/// count as one tall matrix.
struct Partition {
  int64_t rows = 0, columns = 0, depth = 0, batch = 1;
  int64_t row_groups = 1;    // that have any rows
  int64_t most_k_tiles = 0;  // of one group
  int64_t tiles_m = 0, tiles_n = 0, tiles = 0, k_tiles = 0;
  int64_t slots = 0;      // clusters that run at once
  int64_t dies = 1;       // that share the slots
  int64_t last_wave = 0;  // its tiles
  int64_t whole_tiles = 0, dealt_tiles = 0, workers = 0;
  int64_t clusters = 0;  // to launch
  int64_t counter_bytes = 0, partial_bytes = 0;

  Partition(const Problem& problem, const Chip& chip, const Config& config,
            TileCount count = TileCount::most);

  /// How many clusters read each line of one side.
  [[nodiscard]] double readers(const Spec& spec, Side side) const;

  /// Null if it can be launched.
  [[nodiscard]] const char* why_not(const Config& config) const;
};

/// The band that makes one die's wave of tiles about square, and so reads the least.
int best_band(const Spec& spec, const Partition& partition);

/// How many of the whole tiles one launch takes. A long launch reads more from memory, probably
/// because SMs drift apart until L2 no longer keeps what they share. A new one lines them up.
int64_t tiles_per_launch(const Config& config, const Partition& partition);

}  // namespace gemmloom
