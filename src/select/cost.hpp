// Predicts how long a configuration takes, from the chip's rates and a few fitted constants.
#pragma once

#include "select/partition.hpp"

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.0582;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 87.1;     // from L2
  double step_clocks = 69;              // of barriers and issue
  double team_clocks = 36.5;            // that a lone warpgroup has no other to hide
  double outside_line_clocks = 5.22;    // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 2.51;
  double worst_tile_weight = 0.208;
  double multicast_latency = 20.5;
  double load_latency = 1600;
  // The whole chip.
  double l2_bytes_per_clock = 5430;
  double contested_alone = 0.4;
  double contested_shared = 0.0766;
  double contested_unshared = 0.471;
  double l2_useful_share = 0.783;
  double memory_efficiency = 0.93;
  double write_weight = 0.309;
  double streaming_us = 0.417;
  double streaming_exposure = 0.921;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.335;
  double math_energy = 1.69;      // against the tensor cores' time at full clock
  double padding_energy = 0.549;  // of multiplying zeros, against real data
  double shared_energy = 0.0685;
  double fill_energy = 0.0196;
  double l2_energy = 0.0261;
  double memory_energy = 0.448;
  // Each tile.
  double tile_clocks = 1350;
  double patch_clocks = 501;
  double buffer_wait_clocks = 40;
  double plain_store_weight = 0.707;
  double transposed_store_weight = 1.15;
  double alternating_exposure = 0.173;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 71.6;
  double cluster_sum_bytes_per_clock = 46.9;
  double cluster_send_weight = 0.0389;
  double workspace_sum_clocks = 178;
  double workspace_part_clocks = 1080;
  double workspace_bytes_per_clock = 18.4;
  double stream_locality_loss = 0.708;
  double second_launch_us = 2.57;
  // Each launch.
  double launch_us = 0.32;
  double first_stage_bytes_per_clock = 689;
  double unshared_sm_us = 0.386;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0763;
};

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants = {});

}  // namespace gemmloom
