// The cost model's constants.
#pragma once

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.023;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 85.1;    // from L2
  double straddling_extra = 0.869;
  double step_clocks = 51.8;          // of barriers and issue
  double team_clocks = 68.7;          // that a lone warpgroup has no other to hide
  double outside_line_clocks = 4.67;  // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 2.01;
  double worst_tile_weight = 0.183;
  double multicast_latency = 8.77;
  double load_latency = 1650;
  // One K tile, where waves load and read their own.
  double barrier_clocks = 438;
  double barrier_exposure = 0.412;  // where another workgroup can run meanwhile
  double staging_weight = 1.54;     // of a load's time, for passing through registers
  double fragment_exposure = 0.35;  // of the time in shared memory
  double plain_direct_weight = 4.88;
  double lane_latency = 264;
  // The whole chip.
  double l2_bytes_per_clock = 6230;
  // The extra cost of a byte from memory that several clusters read: with no multicast, when it is
  // the multicast operand, and when the other is.
  double contested_alone = 0.46;
  double contested_shared = 0.117;
  double contested_unshared = 0.495;
  double l2_useful_share = 0.548;
  double memory_efficiency = 0.95;
  double write_weight = 0.162;
  double starved_weight = 0.584;
  double streaming_us = 0.108;
  double streaming_exposure = 1.14;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.29;
  double math_energy = 1.44;     // against the tensor cores' time at full clock
  double padding_energy = 1.25;  // of multiplying zeros, against real data
  double shared_energy = 0.0522;
  double fill_energy = 0.0097;
  double l2_energy = 0.0268;
  double memory_energy = 1.13;
  // Each tile.
  double tile_clocks = 1400;
  double patch_clocks = 135;
  double buffer_wait_clocks = 10.8;
  double store_bytes_per_clock = 9.26;
  double lane_store_extra = 0.046;  // where lanes store, and not TMA
  double transposed_store_extra = 0.113;
  double alternating_exposure = 0.371;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 57.9;
  double cluster_sum_bytes_per_clock = 282;
  double cluster_send_weight = 0.0157;
  double workspace_sum_clocks = 63.6;
  double workspace_part_clocks = 940;
  double workspace_bytes_per_clock = 21.5;
  double stream_locality_loss = 0.621;
  double second_launch_us = 1.7;
  // Each launch.
  double launch_us = 0.348;
  double first_stage_bytes_per_clock = 1250;
  double unshared_sm_us = 0.306;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0646;
  // Where stores are deferred. `fit --from deferred_latency` fits only the constants from here on.
  double deferred_latency = 0.739;  // of load_latency: loads wait behind no burst
  double deferred_exposure = 0.59;  // of the time to send a tile
  // Decoding and promoting, for one warpgroup that waits for its own multiplies.
  double piece_clocks = 18.9;
  double stage_clocks = 117;    // where no pending piece hides the wait for a stage
  double add_clocks = 2.27;     // for each sum
  double scale_clocks = 1.86;   // for each of a lane's scales
  double remote_clocks = 50.4;  // to release a stage in another workgroup
  double chunk_clocks = 16.2;
  double decode_clocks = 3.35;    // for each instruction
  double decode_overlap = 0.492;  // the share of its multiplies that it waits for
  // For all waves together.
  double lane_weight = 0.844;
  double batch_clocks = 76.3;  // for each piece or chunk
  double scale_read_clocks = 1.69;
  double narrow_clocks = 15.9;  // added to a promoted wgmma's time in shared memory
  double lane_energy = 0.962;
  double scale_entry_clocks = 0.202;
  double short_line_extra = 0.287;  // for codes that are read in less than whole cache lines
  double coded_join_weight = 1.41;
  // Where the producers' lanes load a side: for each K tile, each vector, and each axis of a fold.
  double feed_step_clocks = 150;
  double feed_clocks = 20;
  double fold_clocks = 8;
};

}  // namespace gemmloom
