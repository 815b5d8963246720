// The cost model's constants.
#pragma once

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.12;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 94;     // from L2
  double straddling_extra = 0.388;
  double crowding_extra = 0.208;  // if every other SM loads too
  double repeat_weight = 2.05;
  double reader_clocks = 1.18;
  double loop_clocks = 197;           // the least that a turn of the consumers' loop takes
  double outside_line_clocks = 4.67;  // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 2.01;
  double worst_tile_weight = 0.183;
  double load_latency = 1160;
  // One K tile, where waves load and read their own.
  double barrier_clocks = 438;
  double barrier_exposure = 0.412;  // where another workgroup can run meanwhile
  double staging_weight = 1.54;     // of a load's time, for passing through registers
  double fragment_exposure = 0.35;  // of the time in shared memory
  double plain_direct_weight = 4.88;
  double lane_latency = 264;
  // The whole chip.
  double l2_bytes_per_clock = 11700;
  double straddling_l2_extra = 1.4;
  // The extra cost of a byte from memory that several clusters read: with no multicast, when it is
  // the multicast operand, and when the other is.
  double contested_alone = 0.868;
  double contested_shared = 0.555;
  double contested_unshared = 1.1;
  double distant_reader_extra = 0.147;
  double traffic_exposure = 0.164;  // of the time in L2 and memory, to work that neither bounds
  double l2_useful_share = 0.319;
  double memory_efficiency = 0.967;
  double write_weight = 0.806;
  double idle_weight = 0.131;      // what memory loses for the share of SMs that load nothing
  double scatter_weight = 0.0342;  // and for each 128 rows that an SM reads at once
  double starved_weight = 0.433;
  double streaming_us = 0.31;
  double streaming_exposure = 1.04;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.2;
  double math_energy = 1.2;     // against the tensor cores' time at full clock
  double padding_energy = 0.6;  // of multiplying zeros, against real data
  double shared_energy = 0.0522;
  double l2_energy = 0.55;
  double store_energy = 0.443;  // of the time that SMs spend storing
  double memory_energy = 2.2;
  // Each tile.
  double tile_clocks = 120;
  double patch_clocks = 133;
  double buffer_wait_clocks = 4.6;
  double store_bytes_per_clock = 17.4;
  double last_store_exposure = 0.568;
  double lane_store_extra = 0.012;  // where lanes store, and not TMA
  double transposed_store_extra = 0.33;
  double split_sector_extra = 0.526;    // where lines of D start in the middle of 32 bytes
  double alternating_exposure = 0.463;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_clocks = 24.2;
  double cluster_sum_bytes_per_clock = 21.1;
  double workspace_part_clocks = 1480;
  double workspace_bytes_per_clock = 24.7;
  double stream_locality_loss = 0.525;
  double second_launch_us = 1.16;
  double summing_bytes_per_clock = 865;
  double swapped_sum_weight = 8.94;  // of a byte of D, against one of the parts
  // Each launch.
  double launch_us = 0.841;
  double wave_launch_us = 0.00764;
  double stage_setup_us = 0.0131;
  double first_stage_bytes_per_clock = 108;
  double tail_line_clocks = 1.18;  // for the zeros past the end of K
  double unshared_sm_us = 0.0915;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.0618;
  // Where stores are deferred. `fit --from deferred_latency` fits only the constants from here on.
  double deferred_latency = 0.423;   // of load_latency: loads wait behind no burst
  double deferred_exposure = 0.848;  // of the time to send a tile
  // Decoding and promoting, for one warpgroup that waits for its own multiplies.
  double piece_clocks = 22.9;
  double stage_clocks = 136;    // where no pending piece hides the wait for a stage
  double add_clocks = 2.12;     // for each sum
  double scale_clocks = 1.71;   // for each of a lane's scales
  double remote_clocks = 34.8;  // to release a stage in another workgroup
  double chunk_clocks = 13.1;
  double decode_clocks = 2.18;  // for each instruction
  double decode_overlap = 1.2;  // the share of its multiplies that it waits for
  // For all waves together.
  double lane_weight = 0.895;
  double batch_clocks = 83.9;  // for each piece or chunk
  double scale_read_clocks = 1.47;
  double narrow_clocks = 12;  // added to a promoted wgmma's time in shared memory
  double lane_energy = 1.42;
  double scale_entry_clocks = 0.091;
  double short_line_extra = 0.216;  // for codes that are read in less than whole cache lines
  double coded_join_weight = 1;
  // Where the producers' lanes load a side: for each K tile, each vector, and each axis of a fold.
  double feed_step_clocks = 150;
  double feed_clocks = 20;
  double fold_clocks = 8;
};

}  // namespace gemmloom
