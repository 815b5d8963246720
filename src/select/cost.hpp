// Predicts how long a configuration takes, from the chip's rates and a few fitted constants.
#pragma once

#include "select/partition.hpp"

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.272;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 73.8;    // from L2
  double step_clocks = 60.1;           // of barriers and issue
  double lone_team_clocks = 9.79;      // that no other warpgroup hides
  double outside_line_clocks = 6.64;   // TMA is slower to fill a line with zeros than to load it
  double load_latency = 1660;
  // The whole chip.
  double l2_bytes_per_clock = 5710;
  double l2_useful_share = 0.5;
  double memory_efficiency = 0.97;
  double write_weight = 0.465;
  // At the power cap, time is energy.
  double math_energy = 1.05;    // against the tensor cores' time at full clock
  double padding_energy = 0.5;  // of multiplying zeros, against real data
  double shared_energy = 0.0929;
  double l2_energy = 0.132;
  double memory_energy = 0.186;
  // Each tile.
  double tile_clocks = 434;
  double patch_clocks = 200;
  double plain_store_weight = 1.7;
  double transposed_store_weight = 1.17;
  double alternating_exposure = 0.3;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 757;
  double cluster_sum_bytes_per_clock = 62.2;
  double workspace_sum_clocks = 3560;
  double workspace_part_clocks = 335;
  double workspace_bytes_per_clock = 52.7;
  double stream_locality_loss = 0.349;
  double second_launch_us = 1.66;
  // Each launch.
  double launch_us = 1.22;
  double unshared_sm_us = 0.6;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.1;
};

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants = {});

}  // namespace gemmloom
