// Predicts how long a configuration takes, from the chip's rates and a few fitted constants.
#pragma once

#include "select/partition.hpp"

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.5;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 60;    // from L2
  double step_clocks = 60;           // of barriers and issue
  double lone_team_clocks = 20;      // that no other warpgroup hides
  double load_latency = 1300;
  // The whole chip.
  double l2_bytes_per_clock = 4000;
  double l2_useful_share = 0.5;
  double memory_efficiency = 0.95;
  double write_weight = 1.1;
  // At the power cap, time is energy.
  double math_energy = 1.1;     // against the tensor cores' time at full clock
  double padding_energy = 0.5;  // of multiplying zeros, against real data
  double shared_energy = 0.1;
  double l2_energy = 0.15;
  double memory_energy = 0.25;
  // Each tile.
  double tile_clocks = 300;
  double patch_clocks = 120;
  double plain_store_weight = 1.5;
  double transposed_store_weight = 1.3;
  double alternating_exposure = 0.2;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 600;
  double cluster_sum_bytes_per_clock = 40;
  double workspace_sum_clocks = 2500;
  double workspace_part_clocks = 700;
  double workspace_bytes_per_clock = 40;
  double stream_locality_loss = 0.5;
  double second_launch_us = 2.5;
  // Each launch.
  double launch_us = 2;
  double unshared_sm_us = 0.5;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.2;
};

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants = {});

}  // namespace gemmloom
