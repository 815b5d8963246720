// The cost model's constants.
#pragma once

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.04;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 108;    // from L2
  double straddling_extra = 0.367;
  double step_clocks = 112;           // of barriers and issue
  double team_clocks = 21.4;          // that a lone warpgroup has no other to hide
  double outside_line_clocks = 4.67;  // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 2.01;
  double worst_tile_weight = 0.183;
  double multicast_latency = 432;
  double load_latency = 1180;
  // One K tile, where waves load and read their own.
  double barrier_clocks = 438;
  double barrier_exposure = 0.412;  // where another workgroup can run meanwhile
  double staging_weight = 1.54;     // of a load's time, for passing through registers
  double fragment_exposure = 0.35;  // of the time in shared memory
  double plain_direct_weight = 4.88;
  double lane_latency = 264;
  // The whole chip.
  double l2_bytes_per_clock = 9180;
  double straddling_l2_extra = 1.28;
  // The extra cost of a byte from memory that several clusters read: with no multicast, when it is
  // the multicast operand, and when the other is.
  double contested_alone = 0.616;
  double contested_shared = 0.233;
  double contested_unshared = 0.809;
  double l2_useful_share = 0.647;
  double memory_efficiency = 0.952;
  double write_weight = 0.613;
  double idle_weight = 0.143;  // what memory loses for the share of SMs that load nothing
  double starved_weight = 0.188;
  double streaming_us = 0.964;
  double streaming_exposure = 0.662;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.278;
  double math_energy = 1.26;      // against the tensor cores' time at full clock
  double padding_energy = 0.214;  // of multiplying zeros, against real data
  double shared_energy = 0.221;
  double fill_energy = 0.0184;
  double l2_energy = 1.07;
  double memory_energy = 0.822;
  // Each tile.
  double tile_clocks = 1070;
  double patch_clocks = 245;
  double buffer_wait_clocks = 44.3;
  double store_bytes_per_clock = 17.1;
  double lane_store_extra = 0.00683;  // where lanes store, and not TMA
  double transposed_store_extra = 0.387;
  double split_sector_extra = 0.535;    // where lines of D start in the middle of 32 bytes
  double alternating_exposure = 0.198;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 152;
  double cluster_sum_bytes_per_clock = 25.6;
  double cluster_send_weight = 0.0123;
  double workspace_sum_clocks = 87.2;
  double workspace_part_clocks = 2130;
  double workspace_bytes_per_clock = 18.2;
  double stream_locality_loss = 1.55;
  double second_launch_us = 2.89;
  // Each launch.
  double launch_us = 0.369;
  double first_stage_bytes_per_clock = 4000;
  double unshared_sm_us = 0.255;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0418;
  // Where stores are deferred. `fit --from deferred_latency` fits only the constants from here on.
  double deferred_latency = 0.62;    // of load_latency: loads wait behind no burst
  double deferred_exposure = 0.552;  // of the time to send a tile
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
