// The cost model's constants.
#pragma once

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.0315;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 74.9;     // from L2
  double straddling_extra = 0.501;
  double step_clocks = 39.5;          // of barriers and issue
  double team_clocks = 40.5;          // that a lone warpgroup has no other to hide
  double outside_line_clocks = 4.67;  // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 2.01;
  double worst_tile_weight = 0.183;
  double multicast_latency = 10.3;
  double load_latency = 1700;
  // One K tile, where waves load and read their own.
  double barrier_clocks = 438;
  double barrier_exposure = 0.412;  // where another workgroup can run meanwhile
  double staging_weight = 1.54;     // of a load's time, for passing through registers
  double fragment_exposure = 0.35;  // of the time in shared memory
  double plain_direct_weight = 4.88;
  double lane_latency = 264;
  // The whole chip.
  double l2_bytes_per_clock = 7770;
  double straddling_l2_extra = 1.3;
  // The extra cost of a byte from memory that several clusters read: with no multicast, when it is
  // the multicast operand, and when the other is.
  double contested_alone = 0.558;
  double contested_shared = 0.238;
  double contested_unshared = 0.734;
  double l2_useful_share = 0.464;
  double memory_efficiency = 0.981;
  double write_weight = 0.567;
  double idle_weight = 0.0872;     // what memory loses for the share of SMs that load nothing
  double scatter_weight = 0.0509;  // and for each 128 rows that an SM reads at once
  double starved_weight = 0.355;
  double streaming_us = 1.04;
  double streaming_exposure = 0.72;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.242;
  double math_energy = 0.961;     // against the tensor cores' time at full clock
  double padding_energy = 0.585;  // of multiplying zeros, against real data
  double shared_energy = 0.0515;
  double fill_energy = 0.00967;
  double l2_energy = 0.557;
  double store_energy = 0.427;  // of the time that SMs spend storing
  double memory_energy = 2.29;
  // Each tile.
  double tile_clocks = 681;
  double patch_clocks = 123;
  double buffer_wait_clocks = 26.4;
  double store_bytes_per_clock = 13;
  double lane_store_extra = 0.0261;  // where lanes store, and not TMA
  double transposed_store_extra = 0.219;
  double split_sector_extra = 0.375;    // where lines of D start in the middle of 32 bytes
  double alternating_exposure = 0.406;  // of the epilogue that the other team does not hide
  double stagger_weight = 0.6;          // of the time by which warpgroups end a tile apart
  // Joining parts.
  double cluster_sum_clocks = 88.8;
  double cluster_sum_bytes_per_clock = 37;
  double cluster_send_weight = 0.0154;
  double workspace_sum_clocks = 65;
  double workspace_part_clocks = 2060;
  double workspace_bytes_per_clock = 21.7;
  double stream_locality_loss = 0.833;
  double second_launch_us = 2.56;
  // Each launch.
  double launch_us = 0.428;
  double stage_setup_us = 0.015;
  double first_stage_bytes_per_clock = 914;
  double unshared_sm_us = 0.213;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0528;
  // Where stores are deferred. `fit --from deferred_latency` fits only the constants from here on.
  double deferred_latency = 0.565;  // of load_latency: loads wait behind no burst
  double deferred_exposure = 0.99;  // of the time to send a tile
  // Decoding and promoting, for one warpgroup that waits for its own multiplies.
  double piece_clocks = 21.3;
  double stage_clocks = 181;    // where no pending piece hides the wait for a stage
  double add_clocks = 2.49;     // for each sum
  double scale_clocks = 1.94;   // for each of a lane's scales
  double remote_clocks = 41.9;  // to release a stage in another workgroup
  double chunk_clocks = 14.8;
  double decode_clocks = 3.01;    // for each instruction
  double decode_overlap = 0.906;  // the share of its multiplies that it waits for
  // For all waves together.
  double lane_weight = 0.875;
  double batch_clocks = 82;  // for each piece or chunk
  double scale_read_clocks = 1.91;
  double narrow_clocks = 18.2;  // added to a promoted wgmma's time in shared memory
  double lane_energy = 1.42;
  double scale_entry_clocks = 0.152;
  double short_line_extra = 0.219;  // for codes that are read in less than whole cache lines
  double coded_join_weight = 0.934;
  // Where the producers' lanes load a side: for each K tile, each vector, and each axis of a fold.
  double feed_step_clocks = 150;
  double feed_clocks = 20;
  double fold_clocks = 8;
};

}  // namespace gemmloom
