// The cost model's constants.
#pragma once

namespace gemmloom {

/// bench/fit.cpp fits these to measurements. Times are in clocks unless a name says otherwise.
struct CostConstants {
  // One K tile in one SM.
  double shared_write_weight = 0.0544;  // of a byte that TMA writes, against one that wgmma reads
  double sm_bytes_per_clock = 111;      // from L2
  double straddling_extra = 0.383;
  double crowding_extra = 0.188;      // if more than half of the SMs load
  double repeat_weight = 3;           // of a line that a sharer loads once more
  double reader_clocks = 0.972;       // for each cluster that reads one line
  double loop_clocks = 189;           // the least that a turn of the consumers' loop takes
  double outside_line_clocks = 5.03;  // TMA is slower to fill a line with zeros than to load it
  double outside_latency_weight = 1.93;
  double worst_tile_weight = 0.185;
  double load_latency = 907;
  // One K tile, where waves load and read their own.
  double barrier_clocks = 438;
  double barrier_exposure = 0.412;  // where another workgroup can run meanwhile
  double staging_weight = 1.54;     // of a load's time, for passing through registers
  double fragment_exposure = 0.35;  // of the time in shared memory
  double plain_direct_weight = 4.88;
  double lane_latency = 264;
  // The whole chip.
  double l2_bytes_per_clock = 14600;
  double straddling_l2_extra = 1.97;
  // The extra cost of a byte from memory that several clusters read: with no multicast, when it is
  // the multicast operand, and when the other is.
  double contested_alone = 0.938;
  double contested_shared = 0.982;
  double contested_unshared = 1.45;
  double distant_reader_extra = 0.12;  // where its readers are not launched side by side
  double traffic_exposure = 0.167;     // of the time in L2 and memory, to work that neither bounds
  double l2_useful_share = 0.13;
  double memory_efficiency = 0.995;
  double write_weight = 1.41;
  double idle_weight = 0.311;      // what memory loses for the share of SMs that load nothing
  double scatter_weight = 0.0158;  // and for each 128 rows that an SM reads at once
  double starved_weight = 0.382;
  double streaming_us = 0.593;
  double streaming_exposure = 0.724;  // of the fixed costs, to work that memory bounds
  // At the power cap, time is partly energy.
  double energy_share = 0.115;
  double math_energy = 1.79;      // against the tensor cores' time at full clock
  double padding_energy = 0.647;  // of multiplying zeros, against real data
  double shared_energy = 0.0532;
  double l2_energy = 0.559;
  double store_energy = 0.43;  // of the time that SMs spend storing
  double memory_energy = 1.61;
  // Each tile.
  double tile_clocks = 68.5;
  double patch_clocks = 105;
  double buffer_wait_clocks = 4.06;
  double store_bytes_per_clock = 18.5;
  double last_store_exposure = 0.739;  // of the time to send a workgroup's last tile
  double lane_store_extra = 0.0067;    // where lanes store, and not TMA
  double transposed_store_extra = 0.212;
  double split_sector_extra = 0.416;    // where lines of D start in the middle of 32 bytes
  double alternating_exposure = 0.345;  // of the epilogue that the other team does not hide
  // Joining parts.
  double cluster_sum_bytes_per_clock = 14.8;
  double workspace_part_clocks = 1800;
  double workspace_bytes_per_clock = 25.1;
  double stream_locality_loss = 0.18;
  double second_launch_us = 1.62;
  double summing_bytes_per_clock = 645;  // in the second launch
  double swapped_sum_weight = 8.13;      // of a byte of D, against one of the parts
  // Each launch.
  double launch_us = 1.12;
  double wave_launch_us = 0.00698;
  double stage_setup_us = 0.00889;
  double first_stage_bytes_per_clock = 91.5;
  double tail_line_clocks = 0.72;  // for the zeros past the end of K
  double unshared_sm_us = 0.0846;  // if the next kernel cannot start beside this one
  double cluster_launch_us = 0.109;
  // Where stores are deferred. `fit --from deferred_latency` fits only the constants from here on.
  double deferred_latency = 0.397;   // of load_latency: loads wait behind no burst
  double deferred_exposure = 0.949;  // of the time to send a tile
  // Decoding and promoting, for one warpgroup that waits for its own multiplies.
  double piece_clocks = 17.2;
  double stage_clocks = 198;       // where no pending piece hides the wait for a stage
  double add_clocks = 1.62;        // for each sum
  double scale_clocks = 1.97;      // for each of a lane's scales
  double row_scale_clocks = 23.5;  // for each strip's, in each run
  double remote_clocks = 49.9;     // to release a stage in another workgroup
  double chunk_clocks = 14.1;
  double decode_clocks = 2.54;   // for each instruction
  double decode_overlap = 1.15;  // of its multiplies' time, that it waits
  // For all waves together.
  double lane_weight = 1.7;
  double batch_clocks = 11.8;  // for each piece or chunk
  double scale_read_clocks = 1.29;
  double narrow_clocks = 19.4;  // added to a promoted wgmma's time in shared memory
  double lane_energy = 1.79;
  double scale_entry_clocks = 0.0365;
  double short_line_extra = 0.51;  // for codes that are read in less than whole cache lines
  // Where the producers' lanes load a side: for each K tile, each vector, and each axis of a fold.
  double feed_step_clocks = 120;
  double feed_clocks = 20;
  double gather_clocks = 62;  // in place of that, for a gathered vector
  double fold_clocks = 8;
  double position_clocks = 55;  // for each axis of each line that a lane finds anew
  // For each element of an expression's outputs and whole inputs, if it moves in a vector or not.
  double traded_element_clocks = 0.06;
  double lone_element_clocks = 0.25;
  // Where waves multiply by mma.sync in wgmma's place.
  double narrow_lane_weight = 1.66;
  double narrow_multiply_clocks = 4.96;
  double narrow_turn_clocks = 3.47;  // for each wave and K tile
  double narrow_wave_weight = 1.03;  // of its instructions' time, for a wave that runs alone
  double narrow_stage_clocks = 36.8;
  double widen_clocks = 12.3;  // for each of a lane's words of FP8
  // For each tile: to find its group, and its scales.
  double walk_clocks = 1150;
  double scale_seek_clocks = 304;
  // Where lanes wait for scales: for each batch, and for each byte that the ring first asks for.
  double scale_latency = 1610;
  double ring_byte_clocks = 0.00837;
  double wide_cluster_extra = 0.0559;  // of memory's time: larger clusters crowd some GPCs
  /// After a kernel that fills its SMs, the first to be free each take two workgroups of one that
  /// fits twice, which then runs up to half as long again. No product that is timed alone shows it.
  double doubling_risk = 0.03;
};

}  // namespace gemmloom
