#include "select/cost.hpp"

#include "select/family/family.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

/// From 0 for a line that one cluster reads, towards 1 for many.
double contention(double readers) { return (1 - 1 / readers) * (1 - 1 / readers); }

class Model : Estimate {
 public:
  explicit Model(const Estimate& estimate) : Estimate(estimate) {}

  [[nodiscard]] double total_us() const {
    const double step = step_clocks();
    const double memory = memory_us(read_bytes());
    return time_of({.path_clocks = path_clocks(step),
                    .fixed_us =
                        (epilogue_clocks() + joining_clocks()) / chip.clocks_per_us + launch_us(),
                    .l2_bytes = l2_bytes(),
                    .memory_us = memory,
                    .starved_us = starved_us(memory, step) +
                                  memory * (idle_share() * c.idle_weight +
                                            (spec.cluster_k > 2 ? c.wide_cluster_extra : 0))}) *
               (c.doubling_risk > 0 && spec.family().fills_sm && fits_twice() ? 1 + c.doubling_risk
                                                                              : 1) +
           tile.copies_us;
  }

  /// For a tiling: as if a pair shared each side, L2 kept everything, and K split evenly.
  [[nodiscard]] double least_us() const {
    const auto contested = [&](Side side) {
      return operand_bytes(side) * contention(std::max(readers(side) / 2, 1.0));
    };
    const double a = contested(Side::a);
    const double b = contested(Side::b);
    const double reads =
        operand_bytes(Side::a) + operand_bytes(Side::b) +
        std::min({(a + b) * c.contested_alone, a * c.contested_shared + b * c.contested_unshared,
                  b * c.contested_shared + a * c.contested_unshared});
    const double waves = real(cut.tiles) / real(cut.slots);
    const double tiles = problem.has_ragged_rows() ? std::max(waves, 1.0) : std::ceil(waves);
    const double tile_clocks = real(cut.k_tiles) * step_clocks();
    const double epilogues = (tiles - 1) * epilogue_clocks(true);
    const Burden shared{.fixed_us = epilogue_clocks() / chip.clocks_per_us + start_us(),
                        .l2_bytes = l2_bytes() / 2,
                        .memory_us = memory_us(reads)};
    const auto time = [&](double rounds, double joining) {
      Burden burden = shared;
      burden.path_clocks = overlapped(rounds * tile_clocks, epilogues);
      burden.fixed_us += joining / chip.clocks_per_us;
      return time_of(burden);
    };
    // With more than half a wave of tiles, only the workspace can join parts.
    return tile.copies_us + (waves <= 0.5
                                 ? time(waves, 0)
                                 : std::min(time(tiles, 0), time(waves, workspace_clocks(2))));
  }

 private:
  /// What clusters, splits, stages and stores change.
  struct Burden {
    double path_clocks = 0, fixed_us = 0, l2_bytes = 0, memory_us = 0, starved_us = 0;
  };

  /// It never falls when a burden grows.
  [[nodiscard]] double time_of(const Burden& burden) const {
    const double steps = real(cut.tiles) * real(cut.k_tiles) * spec.cluster_m * spec.cluster_n;
    const double per_sm = steps / chip.sms / chip.clocks_per_us;
    const double l2_us =
        burden.l2_bytes / c.l2_bytes_per_clock / chip.clocks_per_us * 132 / chip.sms;
    const double useful = filled(Side::a) * filled(Side::b);
    const double energy_us =
        per_sm * tile.math * c.math_energy * (useful + (1 - useful) * c.padding_energy) +
        per_sm * (tile.shared * c.shared_energy + tile.lanes * c.lane_energy) +
        l2_us * c.l2_energy + burden.memory_us * c.memory_energy +
        output_bytes() * store_weight() / c.store_bytes_per_clock / chip.sms / chip.clocks_per_us *
            c.store_energy;

    const double path_us = slowest({burden.path_clocks / chip.clocks_per_us, l2_us}) +
                           (l2_us + burden.memory_us) * c.traffic_exposure + burden.fixed_us;
    // Idle time buys a higher clock, but at a higher voltage: it is won back only in part.
    const double capped_us = path_us * std::pow(energy_us / path_us, c.energy_share);
    const double streaming_us = burden.memory_us * (1 + tile.rows / 128 * c.scatter_weight) +
                                burden.starved_us + burden.fixed_us * c.streaming_exposure +
                                c.streaming_us;
    return slowest({std::max(path_us, capped_us), streaming_us});
  }

  /// b's readers are launched side by side. a's are a band apart, and share less well.
  [[nodiscard]] double distance_weight(Side side) const {
    return side == Side::a && config.band > 1 ? 1 + c.distant_reader_extra : 1;
  }
  [[nodiscard]] double output_bytes() const {
    return real(cut.rows) * real(cut.columns) * real(cut.batch) * element_bytes(problem.output);
  }

  [[nodiscard]] double step_clocks() const { return rules_of(spec).step_clocks(*this); }

  [[nodiscard]] double store_weight() const {
    return (spec.stores_transposed() ? 1 + c.transposed_store_extra : 1) *
           (tile.splits_sectors ? 1 + c.split_sector_extra : 1);
  }
  /// `followed` says that the workgroup takes another tile.
  [[nodiscard]] double epilogue_clocks(bool followed = false) const {
    const bool by_tma = spec.store == detail::Store::tma;
    const int width = stored_per_wave(spec, Side::b);
    const double by_lanes = by_tma           ? real(width % patch_columns(spec)) / width
                            : spec.d_vectors ? 1
                                             : 3;
    const double bytes = real(spec.tile_m * spec.tile_n) * bytes_of(spec.output) *
                         (1 + by_lanes * c.lane_store_extra) * store_weight();
    const double waiting = by_tma ? patches_per_wave(spec) - spec.store_buffers : 0;
    const double exposure = !followed          ? c.last_store_exposure
                            : spreads_stores() ? c.deferred_exposure
                                               : 1;
    return c.tile_clocks + patches_per_wave(spec) * c.patch_clocks +
           bytes / c.store_bytes_per_clock * exposure +
           waiting * spec.waves() * c.buffer_wait_clocks +
           real(spec.tile_m * spec.tile_n) / (spec.fusion.gated ? 2 : 1) * further_tensors() *
               (trades_vectors(spec, Type::bf16) &&
                        spec.sums_per_lane() <= (spec.waves() > 8 ? 64 : 128)
                    ? c.traded_element_clocks
                    : c.lone_element_clocks);
  }
  /// Those of an expression's that are as large as D.
  [[nodiscard]] int further_tensors() const {
    return spec.fusion.outputs + spec.fusion.whole_inputs;
  }

  [[nodiscard]] double sum_bytes() const {
    return static_cast<double>(spec.tile_m) * spec.tile_n * spec.sum_bytes();
  }
  [[nodiscard]] double joining_clocks() const {
    if (spec.reduction == Reduction::cluster) {
      return inbox_bytes(spec) / c.cluster_sum_bytes_per_clock;
    }
    if (spec.reduction != Reduction::workspace || cut.dealt_tiles == 0) return 0;
    return workspace_clocks(
        std::max(real(cut.workers) / real(cut.dealt_tiles) + (config.stream_k > 0 ? 0.5 : 0), 2.0));
  }
  [[nodiscard]] double workspace_clocks(double parts) const {
    return parts * (c.workspace_part_clocks + sum_bytes() / c.workspace_bytes_per_clock);
  }

  /// The busiest SM's K tiles, and its epilogues but the last.
  [[nodiscard]] double path_clocks(double step) const {
    // Nobody knows how full the last wave of ragged groups is.
    const double waves = real(cut.whole_tiles) / real(cut.slots);
    const double rounds = problem.has_ragged_rows() && waves > 1 ? waves + 0.5 : std::ceil(waves);
    double steps = rounds * std::ceil(real(cut.k_tiles) / spec.cluster_k);
    double tiles = rounds;
    if (cut.workers > 0) {
      const double turns = std::ceil(real(cut.workers) / real(cut.slots));
      steps += turns * std::ceil(real(cut.dealt_tiles * cut.k_tiles) / real(cut.workers));
      tiles += turns * std::ceil(real(cut.dealt_tiles) / real(cut.workers));
    }
    // A cluster that sums takes one tile, so each wave starts and joins anew.
    const double restarts =
        spec.reduction != Reduction::cluster
            ? 0
            : (rounds - 1) * (joining_clocks() + start_us() * chip.clocks_per_us);
    const double walks =
        spec.family().asynchronous && problem.has_ragged_rows() ? tiles * c.walk_clocks : 0;
    return std::max(overlapped(steps * step, (tiles - 1) * epilogue_clocks(true)),
                    scale_clocks(steps, tiles)) +
           walks + restarts;
  }
  /// What the producers' lanes spend on scales.
  [[nodiscard]] double scale_clocks(double steps, double tiles) const {
    if (!spec.family().asynchronous || !spec.stages_scales() || tiles == 0) return 0;
    const double batches =
        converts_scales(spec) ? std::ceil(steps / tiles / std::max(scale_depth(spec), 1)) : 0;
    return tiles * (c.scale_seek_clocks + batches * c.scale_latency);
  }
  [[nodiscard]] double overlapped(double main_loop, double epilogues) const {
    if (!spec.alternate) return main_loop + epilogues;
    return std::max(main_loop + epilogues * c.alternating_exposure, (main_loop + epilogues) / 2);
  }

  /// A last wave of few tiles cannot keep memory busy.
  [[nodiscard]] double starved_us(double memory_us, double step) const {
    if (cut.whole_tiles <= cut.slots || cut.dealt_tiles > 0) return 0;
    const double wave_us = real(cut.k_tiles) * step / chip.clocks_per_us;
    return std::max(wave_us - memory_us * real(cut.last_wave) / real(cut.tiles), 0.0) *
           c.starved_weight;
  }

  [[nodiscard]] double l2_bytes() const {
    const double per_step =
        tile.l2_bytes[0] * spec.cluster_m * filled(Side::a) * distance_weight(Side::a) +
        tile.l2_bytes[1] * spec.cluster_n * filled(Side::b);
    return real(cut.tiles) * real(cut.k_tiles) * per_step + output_bytes() +
           real(cut.partial_bytes);
  }

  /// Of one matrix of the batch.
  [[nodiscard]] double operand_bytes(Side side) const {
    const double elements = spec.lookup_of(side) == detail::Lookup::folded
                                ? real(problem.fold.span()) / real(cut.batch)
                                : real(side == Side::a ? cut.rows : cut.columns) * real(cut.depth) *
                                      real(side == spec.users_b() ? cut.row_groups : 1);
    return elements * bits_of(spec.stored(side)) / 8;
  }

  /// Of one matrix too. Each wave reads the rows that its tiles cover; what fits in L2 is read
  /// once.
  [[nodiscard]] double read_bytes() const {
    const double a = operand_bytes(Side::a);
    const double b = operand_bytes(Side::b);
    const double per_matrix = real(cut.tiles_m * cut.tiles_n);
    const double wave = std::min(real(cut.slots), per_matrix);
    const double across = std::min(wave / std::min<double>(config.band, wave), real(cut.tiles_n));
    const double wave_bytes =
        a * wave / across / real(cut.tiles_m) + b * across / real(cut.tiles_n);
    const double room = chip.l2_bytes * c.l2_useful_share;
    const double missed =
        problem.has_ragged_rows() ? 0 : 1 - room / std::max(wave_bytes + room / 2, room);
    const bool short_lines = spec.decodes(Side::a) && operand_tile(spec, Side::a).width() < 128;
    double reads = (short_lines ? a * c.short_line_extra : 0) + a + b +
                   std::max(wave_bytes * per_matrix / wave - a - b, 0.0) * missed;
    const auto contested = [&](Side side) {
      const double weight = spec.suppliers() == 1    ? c.contested_alone
                            : spec.sharers(side) > 1 ? c.contested_shared
                                                     : c.contested_unshared;
      return contention(readers(side)) * weight * distance_weight(side);
    };
    reads += a * contested(Side::a) + b * contested(Side::b);
    if (config.stream_k > 0) {
      // Workers at different depths of K share a line only if L2 keeps it.
      const double unshared =
          real(cut.dealt_tiles) / real(cut.batch) * (a / real(cut.tiles_m) + b / real(cut.tiles_n));
      reads += std::max(unshared - wave_bytes, 0.0) * missed * c.stream_locality_loss;
    }
    return reads;
  }
  [[nodiscard]] double memory_us(double reads) const {
    return (reads * real(cut.batch) + output_bytes() * c.write_weight) / chip.memory_bytes_per_us /
           c.memory_efficiency;
  }

  /// Whether the next kernel can set itself up meanwhile, on idle SMs or beside this one.
  [[nodiscard]] bool leaves_room() const { return idle_share() >= 0.5 || fits_twice(); }
  [[nodiscard]] bool fits_twice() const {
    return shared_bytes_of(spec) <= half_sm_bytes(chip) &&
           (rules_of(spec).block_registers(spec) + 40) *
                   (thread_count(spec, needs_of(spec)) + 96) <=
               32768;
  }
  /// Until the first stage is full.
  [[nodiscard]] double start_us() const {
    return c.launch_us + spec.waves() * c.wave_launch_us +
           (tile_bytes(Side::a) + tile_bytes(Side::b)) / c.first_stage_bytes_per_clock /
               chip.clocks_per_us;
  }

  [[nodiscard]] double launch_us() const {
    const double zero_lines = (real(cut.k_tiles) - real(cut.depth) / spec.tile_k) *
                              (tile_bytes(Side::a) + tile_bytes(Side::b)) / 128;
    double us = start_us() + (spec.cluster_size() > 1 ? c.cluster_launch_us : 0) +
                spec.stages * c.stage_setup_us +
                zero_lines * c.tail_line_clocks / chip.clocks_per_us;
    if (spec.family().asynchronous && converts_scales(spec)) {
      const double ring = std::min(real(spec.stages), real(cut.k_tiles) / spec.cluster_k);
      us += ring * (tile_bytes(Side::a) + tile_bytes(Side::b)) * c.ring_byte_clocks /
            chip.clocks_per_us;
    }
    // The floors charge nothing for this, and so skip planning shared memory.
    if (c.unshared_sm_us > 0 && !leaves_room()) us += c.unshared_sm_us;
    if (spec.reduction == Reduction::launch) {
      us += c.second_launch_us +
            (real(cut.partial_bytes) + output_bytes() * (spec.swap ? c.swapped_sum_weight : 0)) /
                c.summing_bytes_per_clock / chip.clocks_per_us;
    }
    if (quantizes_later(spec, problem)) {
      // Each element is read as f32, and written as a code.
      us += c.second_launch_us +
            5 * real(problem.m * problem.d_columns()) * real(cut.batch) / chip.memory_bytes_per_us;
    }
    return us;
  }
};

// For the floors: no charge for what a choice that is still open may escape.
constexpr CostConstants any_store{.lane_store_extra = 0,
                                  .transposed_store_extra = 0,
                                  .split_sector_extra = 0,
                                  .stage_setup_us = 0,
                                  .unshared_sm_us = 0,
                                  .ring_byte_clocks = 0,
                                  .doubling_risk = 0};
constexpr CostConstants any_split = [] {
  CostConstants constants = any_store;
  constants.worst_tile_weight = constants.crowding_extra = constants.reader_clocks = 0;
  return constants;
}();
constexpr double below_rounding = 1 - 1e-9;

}  // namespace

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants) {
  if (problem.empty()) return 0;
  const TileCost tile(chip, config.spec, {problem, chip, config.spec, constants}, constants);
  const Partition cut =
      problem.has_ragged_rows() ? Partition(problem, chip, config, TileCount::expected) : partition;
  return Model({problem, chip, config, config.spec, cut, tile, constants}).total_us();
}

Floors::Floors(const Problem& problem, const Chip& chip, const Config& tiling,
               const OperandCost& operands)
    : problem_(problem),
      chip_(chip),
      tiling_(tiling),
      tile_(chip, tiling.spec, operands, any_store) {}

double Floors::tiling_us() const {
  const Config config = ideal(tiling_);
  const Partition cut(problem_, chip_, config, TileCount::expected);
  return Model({problem_, chip_, config, config.spec, cut, tile_, any_split}).least_us() *
         below_rounding;
}

double Floors::split_us(const Config& split) const {
  Config config = ideal(split);
  const Partition cut(problem_, chip_, config, TileCount::expected);
  if (cut.slots == 0) return std::numeric_limits<double>::infinity();
  config.band = best_band(config.spec, cut);
  return Model({problem_, chip_, config, config.spec, cut, tile_, any_store}).total_us() *
         below_rounding;
}

Config Floors::ideal(Config config) const {
  const double stage_bytes = tile_.bytes[0] + tile_.bytes[1];
  config.spec.stages =
      std::min(static_cast<int>(chip_.shared_bytes / stage_bytes), most_specialized_stages);
  config.spec.store = detail::Store::tma;
  config.spec.store_buffers = patches_per_wave(config.spec);
  return config;
}

}  // namespace gemmloom
