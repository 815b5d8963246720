// The cost model's constants.
#pragma once

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.091;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 98.6;     // from L2
  double straddling_extra = 0.367;
  double crowding_extra = 0.266;  // if every other SM loads too
  double repeat_weight = 2;
  double reader_clocks = 1.08;
  double loop_clocks = 193;           // the least that a turn of the consumers' loop takes
  double outside_line_clocks = 4.67;  // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 2.01;
  double worst_tile_weight = 0.183;
  double load_latency = 1150;
  // One K tile, where waves load and read their own.
  double barrier_clocks = 438;
  double barrier_exposure = 0.412;  // where another workgroup can run meanwhile
  double staging_weight = 1.54;     // of a load's time, for passing through registers
  double fragment_exposure = 0.35;  // of the time in shared memory
  double plain_direct_weight = 4.88;
  double lane_latency = 264;
  // The whole chip.
  double l2_bytes_per_clock = 14600;
  double straddling_l2_extra = 1.9;
  // The extra cost of a byte from memory that several clusters read: with no multicast, when it is
  // the multicast operand, and when the other is.
  double contested_alone = 0.849;
  double contested_shared = 0.537;
  double contested_unshared = 1.08;
  double distant_reader_extra = 0.131;
  double traffic_exposure = 0.194;  // of the time in L2 and memory, to work that neither bounds
  double l2_useful_share = 0.199;
  double memory_efficiency = 0.965;
  double write_weight = 0.799;
  double idle_weight = 0.127;      // what memory loses for the share of SMs that load nothing
  double scatter_weight = 0.034;  // and for each 128 rows that an SM reads at once
  double starved_weight = 0.404;
  double streaming_us = 0.258;
  double streaming_exposure = 1.08;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.141;
  double math_energy = 1.3;     // against the tensor cores' time at full clock
  double padding_energy = 0.612;  // of multiplying zeros, against real data
  double shared_energy = 0.0525;
  double l2_energy = 0.542;
  double store_energy = 0.441;  // of the time that SMs spend storing
  double memory_energy = 1.82;
  // Each tile.
  double tile_clocks = 84.7;
  double patch_clocks = 136;
  double buffer_wait_clocks = 4.24;
  double store_bytes_per_clock = 16.7;
  double last_store_exposure = 0.509;
  double lane_store_extra = 0.0094;  // where lanes store, and not TMA
  double transposed_store_extra = 0.362;
  double split_sector_extra = 0.457;    // where lines of D start in the middle of 32 bytes
  double alternating_exposure = 0.457;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 21.4;
  double cluster_sum_bytes_per_clock = 21.7;
  double workspace_part_clocks = 1410;
  double workspace_bytes_per_clock = 24.1;
  double stream_locality_loss = 0.28;
  double second_launch_us = 1.13;
  double summing_bytes_per_clock = 863;
  double swapped_sum_weight = 8.67;  // of a byte of D, against one of the parts
  // Each launch.
  double launch_us = 0.88;
  double wave_launch_us = 0.0069;
  double stage_setup_us = 0.012;
  double first_stage_bytes_per_clock = 118;
  double tail_line_clocks = 1;  // for the zeros past the end of K
  double unshared_sm_us = 0.0788;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0659;
  // Where stores are deferred. `fit --from deferred_latency` fits only the constants from here on.
  double deferred_latency = 0.565;   // of load_latency: loads wait behind no burst
  double deferred_exposure = 0.847;  // of the time to send a tile
  // Decoding and promoting, for one warpgroup that waits for its own multiplies.
  double piece_clocks = 23.1;
  double stage_clocks = 137;    // where no pending piece hides the wait for a stage
  double add_clocks = 1.96;     // for each sum
  double scale_clocks = 1.66;   // for each of a lane's scales
  double remote_clocks = 34.5;  // to release a stage in another workgroup
  double chunk_clocks = 12.9;
  double decode_clocks = 2.11;  // for each instruction
  double decode_overlap = 1.18;  // the share of its multiplies that it waits for
  // For all waves together.
  double lane_weight = 0.847;
  double batch_clocks = 84.1;  // for each piece or chunk
  double scale_read_clocks = 1.46;
  double narrow_clocks = 11.4;  // added to a promoted wgmma's time in shared memory
  double lane_energy = 1.42;
  double scale_entry_clocks = 0.0859;
  double short_line_extra = 0.206;  // for codes that are read in less than whole cache lines
  double coded_join_weight = 1.01;
  // Where the producers' lanes load a side: for each K tile, each vector, and each axis of a fold.
  double feed_step_clocks = 150;
  double feed_clocks = 20;
  double fold_clocks = 8;
};

}  // namespace gemmloom
