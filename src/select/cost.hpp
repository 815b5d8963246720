// Predicts how long a configuration takes, from the chip's rates and a few fitted constants.
#pragma once

#include "select/partition.hpp"

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.0304;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 87.8;     // from L2
  double step_clocks = 70.3;            // of barriers and issue
  double team_clocks = 28.1;            // that a lone warpgroup has no other to hide
  double outside_line_clocks = 5.24;    // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 3.19;
  double worst_tile_weight = 0.193;
  double multicast_latency = 12.8;
  double load_latency = 1320;
  // The same, where waves load and read their own tiles.
  double barrier_clocks = 455;
  double barrier_exposure = 0.363;   // where another workgroup can run meanwhile
  double staging_weight = 1.82;      // of a load's time, for passing through registers
  double fragment_exposure = 0.197;  // of the time in shared memory
  double plain_direct_weight = 4.45;
  double lane_latency = 274;
  // The whole chip.
  double l2_bytes_per_clock = 5730;
  double contested_alone = 0.416;
  double contested_shared = 0.0782;
  double contested_unshared = 0.477;
  double l2_useful_share = 0.787;
  double memory_efficiency = 0.923;
  double write_weight = 0.181;
  double streaming_us = 0.171;
  double streaming_exposure = 0.967;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.32;
  double math_energy = 1.85;      // against the tensor cores' time at full clock
  double padding_energy = 0.589;  // of multiplying zeros, against real data
  double shared_energy = 0.0278;
  double fill_energy = 0.0107;
  double l2_energy = 0.00846;
  double memory_energy = 0.491;
  // Each tile.
  double tile_clocks = 1570;
  double patch_clocks = 465;
  double buffer_wait_clocks = 10.1;
  double plain_store_weight = 0.682;
  double transposed_store_weight = 1.15;
  double alternating_exposure = 0.2;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 79;
  double cluster_sum_bytes_per_clock = 49.4;
  double cluster_send_weight = 0.0177;
  double workspace_sum_clocks = 76;
  double workspace_part_clocks = 1070;
  double workspace_bytes_per_clock = 19;
  double stream_locality_loss = 0.692;
  double second_launch_us = 2.52;
  // Each launch.
  double launch_us = 0.346;
  double first_stage_bytes_per_clock = 715;
  double unshared_sm_us = 0.306;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0825;
};

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants = {});

}  // namespace gemmloom
