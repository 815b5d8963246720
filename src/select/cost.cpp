#include "select/cost.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "select/epilogue.hpp"
#include "select/pipelines.hpp"
#include "select/staging.hpp"

namespace gemmloom {
namespace {

using detail::Instruction;
using detail::PipelineKind;
using detail::Reduction;
using detail::Side;

/// The slowest of some limits, and a little more where they are close: the 8-norm.
double slowest(std::initializer_list<double> limits) {
  double sum = 0;
  for (double limit : limits) {
    limit *= limit;
    limit *= limit;
    sum += limit * limit;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

/// From 0 for a line that one cluster reads, towards 1 for many.
double contention(double readers) { return (1 - 1 / readers) * (1 - 1 / readers); }

class Model {
 public:
  Model(const Problem& problem, const Chip& chip, const Config& config, const Partition& partition,
        const TileCost& tile, const CostConstants& constants)
      : problem_(problem),
        chip_(chip),
        config_(config),
        spec_(config.spec),
        cut_(partition),
        tile_(tile),
        c_(constants) {}

  [[nodiscard]] double total_us() const {
    const double step = step_clocks();
    const double memory = memory_us(read_bytes());
    return time_of(
               {.path_clocks = path_clocks(step),
                .fixed_us =
                    (epilogue_clocks() + joining_clocks()) / chip_.clocks_per_us + launch_us(),
                .l2_bytes = l2_bytes(),
                .memory_us = memory,
                .starved_us = starved_us(memory, step) + memory * idle_share() * c_.idle_weight}) +
           tile_.copies_us;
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
        std::min({(a + b) * c_.contested_alone, a * c_.contested_shared + b * c_.contested_unshared,
                  b * c_.contested_shared + a * c_.contested_unshared});
    const double waves = real(cut_.tiles) / real(cut_.slots);
    const double tiles = problem_.has_ragged_rows() ? std::max(waves, 1.0) : std::ceil(waves);
    const double tile_clocks = real(cut_.k_tiles) * step_clocks();
    const double epilogues = (tiles - 1) * epilogue_clocks(true);
    const Burden shared{.fixed_us = epilogue_clocks() / chip_.clocks_per_us + start_us(),
                        .l2_bytes = l2_bytes() / 2,
                        .memory_us = memory_us(reads)};
    const auto time = [&](double rounds, double joining) {
      Burden burden = shared;
      burden.path_clocks = overlapped(rounds * tile_clocks, epilogues);
      burden.fixed_us += joining / chip_.clocks_per_us;
      return time_of(burden);
    };
    // With more than half a wave of tiles, only the workspace can join parts.
    return tile_.copies_us + (waves <= 0.5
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
    const double steps = real(cut_.tiles) * real(cut_.k_tiles) * spec_.cluster_m * spec_.cluster_n;
    const double per_sm = steps / chip_.sms / chip_.clocks_per_us;
    const double l2_us =
        burden.l2_bytes / c_.l2_bytes_per_clock / chip_.clocks_per_us * 132 / chip_.sms;
    const double useful = filled(Side::a) * filled(Side::b);
    const double energy_us =
        per_sm * tile_.math * c_.math_energy * (useful + (1 - useful) * c_.padding_energy) +
        per_sm * (tile_.shared * c_.shared_energy + tile_.lanes * c_.lane_energy) +
        l2_us * c_.l2_energy + burden.memory_us * c_.memory_energy +
        output_bytes() * store_weight() / c_.store_bytes_per_clock / chip_.sms /
            chip_.clocks_per_us * c_.store_energy;

    const double path_us = slowest({burden.path_clocks / chip_.clocks_per_us, l2_us}) +
                           (l2_us + burden.memory_us) * c_.traffic_exposure + burden.fixed_us;
    // Idle time buys a higher clock, but at a higher voltage: it is won back only in part.
    const double capped_us = path_us * std::pow(energy_us / path_us, c_.energy_share);
    const double streaming_us = burden.memory_us * (1 + tile_.rows / 128 * c_.scatter_weight) +
                                burden.starved_us + burden.fixed_us * c_.streaming_exposure +
                                c_.streaming_us;
    return slowest({std::max(path_us, capped_us), streaming_us});
  }

  [[nodiscard]] double tile_bytes(Side side) const { return tile_.bytes[static_cast<int>(side)]; }
  /// The share of the tiles' rows that lie inside the matrix.
  [[nodiscard]] double filled(Side side) const {
    return side == Side::a
               ? real(cut_.rows) / real(cut_.tiles_m * spec_.cluster_m * spec_.tile_m)
               : real(cut_.columns) / real(cut_.tiles_n * spec_.cluster_n * spec_.tile_n);
  }
  /// The lines of a K tile that TMA fills with zeros. The fewer tiles an SM takes, the more the
  /// worst of them counts, and not the average.
  [[nodiscard]] double outside_lines(Side side) const {
    const bool pads = spec_.gated(side) || turns_pairs(spec_);
    if (!spec_.by_tma(side) || spec_.ragged(side) || !pads) return 0;
    const double mean = 1 - filled(side);
    const double tiles =
        real(side == Side::a ? cut_.tiles_m * spec_.cluster_m : cut_.tiles_n * spec_.cluster_n);
    const double rounds = std::ceil(real(cut_.tiles) / real(cut_.slots));
    return (mean + (std::min(mean * tiles, 1.0) - mean) * c_.worst_tile_weight / rounds) *
           tile_bytes(side) / 128;
  }
  /// How many clusters read each line of an operand.
  [[nodiscard]] double readers(Side side) const { return cut_.readers(spec_, side); }
  /// b's readers are launched side by side. a's are a band apart, and share less well.
  [[nodiscard]] double distance_weight(Side side) const {
    return side == Side::a && config_.band > 1 ? 1 + c_.distant_reader_extra : 1;
  }
  /// Whether deferred stores pay. They do not where the loads wait for memory anyway.
  [[nodiscard]] bool spreads_stores() const {
    return defers_stores(spec_) && cut_.tiles > cut_.slots &&
           std::min(readers(Side::a), readers(Side::b)) >= 4;
  }
  [[nodiscard]] double output_bytes() const {
    return real(cut_.rows) * real(cut_.columns) * real(cut_.batch) * element_bytes(problem_.output);
  }

  /// A sharer whose box lies wholly outside the matrix loads its rows once more.
  [[nodiscard]] double repeat_clocks(Side side) const {
    const double share = real(side == Side::a ? cut_.rows : cut_.columns) / spec_.tile_rows(side);
    if (spec_.sharers(side) == 1 || share > 0.5 || !trims_edge(spec_, side)) return 0;
    return share * tile_bytes(side) / c_.sm_bytes_per_clock * c_.repeat_weight;
  }
  /// L2 serves a line to its readers one after another.
  [[nodiscard]] double queue_clocks(Side side) const {
    const double lines = tile_.l2_bytes[static_cast<int>(side)] / spec_.tile_rows(side) / 128;
    return std::min(readers(side), real(cut_.slots)) * std::sqrt(lines) * c_.reader_clocks;
  }

  /// One K tile, as one SM's share of the time.
  [[nodiscard]] double step_clocks() const {
    if (by_wgmma(spec_)) {
      const double outside =
          (outside_lines(Side::a) + outside_lines(Side::b)) * c_.outside_line_clocks;
      const double remote = spec_.promotes ? (spec_.suppliers() - 1) * c_.remote_clocks : 0;
      const double busy = slowest({tile_.math, tile_.shared + tile_.narrow, tile_.issue,
                                   tile_.group + remote, c_.loop_clocks});
      const double latency = c_.load_latency * (spreads_stores() ? c_.deferred_latency : 1) + busy +
                             outside * c_.outside_latency_weight;
      const double load = (tile_.load + repeat_clocks(Side::a) + repeat_clocks(Side::b)) *
                          (idle_share() < 0.5 ? 1 + c_.crowding_extra : 1);
      return slowest({busy, load + outside, tile_.feed, latency / (spec_.stages - 1),
                      std::max(queue_clocks(Side::a), queue_clocks(Side::b))});
    }
    // Only other workgroups, or a pipeline's own overlap, hide barriers and reads.
    const detail::Needs needs = needs_of(spec_);
    const double company = std::min<double>(workgroups_per_sm(spec_, chip_),
                                            std::ceil(real(cut_.clusters) / chip_.sms));
    const double ahead =
        spec_.pipeline == PipelineKind::async ? spec_.stages - 1 : needs.staged_tiles;
    const double barriers = (needs.buffers > 1 ? 1 : 2) * c_.barrier_clocks *
                            (company > 1 ? c_.barrier_exposure / company : 1);
    const double staging = needs.staged_tiles > 0 ? c_.staging_weight * tile_.load : 0;
    const double direct = !needs.direct_b ? 0
                                          : tile_.load * spec_.waves_m *
                                                (spec_.preshuffled ? 1 : c_.plain_direct_weight);
    return company * (strains_amd_compiler(spec_) ? 4 : 1) *
           (barriers + staging + c_.fragment_exposure * tile_.shared +
            slowest({tile_.math + tile_.lanes, tile_.shared, tile_.load, direct,
                     c_.lane_latency / ahead / company}));
  }

  [[nodiscard]] double store_weight() const {
    return (spec_.stores_transposed() ? 1 + c_.transposed_store_extra : 1) *
           (tile_.splits_sectors ? 1 + c_.split_sector_extra : 1);
  }
  /// `followed` says that the workgroup takes another tile.
  [[nodiscard]] double epilogue_clocks(bool followed = false) const {
    const bool by_tma = spec_.store == detail::Store::tma;
    const int width = stored_per_wave(spec_, Side::b);
    const double by_lanes = by_tma            ? real(width % patch_columns(spec_)) / width
                            : spec_.d_vectors ? 1
                                              : 3;
    const double bytes = real(spec_.tile_m * spec_.tile_n) * bytes_of(spec_.output) *
                         (1 + by_lanes * c_.lane_store_extra) * store_weight();
    const double waiting = by_tma ? patches_per_wave(spec_) - spec_.store_buffers : 0;
    const double exposure = !followed          ? c_.last_store_exposure
                            : spreads_stores() ? c_.deferred_exposure
                                               : 1;
    return c_.tile_clocks + patches_per_wave(spec_) * c_.patch_clocks +
           bytes / c_.store_bytes_per_clock * exposure +
           waiting * spec_.waves() * c_.buffer_wait_clocks;
  }

  [[nodiscard]] double sum_bytes() const {
    return static_cast<double>(spec_.tile_m) * spec_.tile_n * spec_.sum_bytes();
  }
  [[nodiscard]] double joining_clocks() const {
    if (spec_.reduction == Reduction::cluster) {
      return inbox_bytes(spec_) / c_.cluster_sum_bytes_per_clock;
    }
    if (spec_.reduction != Reduction::workspace || cut_.dealt_tiles == 0) return 0;
    return workspace_clocks(std::max(
        real(cut_.workers) / real(cut_.dealt_tiles) + (config_.stream_k > 0 ? 0.5 : 0), 2.0));
  }
  [[nodiscard]] double workspace_clocks(double parts) const {
    return parts * (c_.workspace_part_clocks + sum_bytes() / c_.workspace_bytes_per_clock);
  }

  /// The busiest SM's K tiles, and its epilogues but the last.
  [[nodiscard]] double path_clocks(double step) const {
    // Nobody knows how full the last wave of ragged groups is.
    const double waves = real(cut_.whole_tiles) / real(cut_.slots);
    const double rounds = problem_.has_ragged_rows() && waves > 1 ? waves + 0.5 : std::ceil(waves);
    double steps = rounds * std::ceil(real(cut_.k_tiles) / spec_.cluster_k);
    double tiles = rounds;
    if (cut_.workers > 0) {
      const double turns = std::ceil(real(cut_.workers) / real(cut_.slots));
      steps += turns * std::ceil(real(cut_.dealt_tiles * cut_.k_tiles) / real(cut_.workers));
      tiles += turns * std::ceil(real(cut_.dealt_tiles) / real(cut_.workers));
    }
    // A cluster that sums takes one tile, so each wave starts and joins anew.
    const double restarts =
        spec_.reduction != Reduction::cluster
            ? 0
            : (rounds - 1) * (joining_clocks() + start_us() * chip_.clocks_per_us);
    return overlapped(steps * step, (tiles - 1) * epilogue_clocks(true)) + restarts;
  }
  [[nodiscard]] double overlapped(double main_loop, double epilogues) const {
    if (!spec_.alternate) return main_loop + epilogues;
    return std::max(main_loop + epilogues * c_.alternating_exposure, (main_loop + epilogues) / 2);
  }

  [[nodiscard]] double idle_share() const {
    return std::max(1 - real(cut_.clusters * spec_.cluster_size()) / chip_.sms, 0.0);
  }
  /// A last wave of few tiles cannot keep memory busy.
  [[nodiscard]] double starved_us(double memory_us, double step) const {
    if (cut_.whole_tiles <= cut_.slots || cut_.dealt_tiles > 0) return 0;
    const double wave_us = real(cut_.k_tiles) * step / chip_.clocks_per_us;
    return std::max(wave_us - memory_us * real(cut_.last_wave) / real(cut_.tiles), 0.0) *
           c_.starved_weight;
  }

  [[nodiscard]] double l2_bytes() const {
    const double per_step =
        tile_.l2_bytes[0] * spec_.cluster_m * filled(Side::a) * distance_weight(Side::a) +
        tile_.l2_bytes[1] * spec_.cluster_n * filled(Side::b);
    return real(cut_.tiles) * real(cut_.k_tiles) * per_step + output_bytes() +
           real(cut_.partial_bytes);
  }

  /// Of one matrix of the batch.
  [[nodiscard]] double operand_bytes(Side side) const {
    const double elements = spec_.lookup_of(side) == detail::Lookup::folded
                                ? real(problem_.fold.span()) / real(cut_.batch)
                                : real(side == Side::a ? cut_.rows : cut_.columns) *
                                      real(cut_.depth) *
                                      real(side == spec_.users_b() ? cut_.row_groups : 1);
    return elements * bits_of(spec_.stored(side)) / 8;
  }

  /// Of one matrix too. Each wave reads the rows that its tiles cover; what fits in L2 is read
  /// once.
  [[nodiscard]] double read_bytes() const {
    const double a = operand_bytes(Side::a);
    const double b = operand_bytes(Side::b);
    const double per_matrix = real(cut_.tiles_m * cut_.tiles_n);
    const double wave = std::min(real(cut_.slots), per_matrix);
    const double across = std::min(wave / std::min<double>(config_.band, wave), real(cut_.tiles_n));
    const double wave_bytes =
        a * wave / across / real(cut_.tiles_m) + b * across / real(cut_.tiles_n);
    const double room = chip_.l2_bytes * c_.l2_useful_share;
    const double missed =
        problem_.has_ragged_rows() ? 0 : 1 - room / std::max(wave_bytes + room / 2, room);
    const bool short_lines = spec_.decodes(Side::a) && operand_tile(spec_, Side::a).width() < 128;
    double reads = (short_lines ? a * c_.short_line_extra : 0) + a + b +
                   std::max(wave_bytes * per_matrix / wave - a - b, 0.0) * missed;
    const auto contested = [&](Side side) {
      const double weight = spec_.suppliers() == 1    ? c_.contested_alone
                            : spec_.sharers(side) > 1 ? c_.contested_shared
                                                      : c_.contested_unshared;
      return contention(readers(side)) * weight * distance_weight(side);
    };
    reads += a * contested(Side::a) + b * contested(Side::b);
    if (config_.stream_k > 0) {
      // Workers at different depths of K share a line only if L2 keeps it.
      const double unshared = real(cut_.dealt_tiles) / real(cut_.batch) *
                              (a / real(cut_.tiles_m) + b / real(cut_.tiles_n));
      reads += std::max(unshared - wave_bytes, 0.0) * missed * c_.stream_locality_loss;
    }
    return reads;
  }
  [[nodiscard]] double memory_us(double reads) const {
    return (reads * real(cut_.batch) + output_bytes() * c_.write_weight) /
           chip_.memory_bytes_per_us / c_.memory_efficiency;
  }

  /// Whether the next kernel can set itself up meanwhile, on idle SMs or beside this one.
  [[nodiscard]] bool leaves_room() const {
    if (idle_share() >= 0.5) return true;
    return shared_bytes_of(spec_) <= half_sm_bytes(chip_) &&
           ((by_wgmma(spec_) ? group_block_registers(spec_) : spec_.sums_per_lane()) + 40) *
                   (thread_count(spec_, needs_of(spec_)) + 96) <=
               32768;
  }
  /// Until the first stage is full.
  [[nodiscard]] double start_us() const {
    return c_.launch_us + spec_.waves() * c_.wave_launch_us +
           (tile_bytes(Side::a) + tile_bytes(Side::b)) / c_.first_stage_bytes_per_clock /
               chip_.clocks_per_us;
  }

  [[nodiscard]] double launch_us() const {
    const double zero_lines = (real(cut_.k_tiles) - real(cut_.depth) / spec_.tile_k) *
                              (tile_bytes(Side::a) + tile_bytes(Side::b)) / 128;
    double us = start_us() + (spec_.cluster_size() > 1 ? c_.cluster_launch_us : 0) +
                spec_.stages * c_.stage_setup_us +
                zero_lines * c_.tail_line_clocks / chip_.clocks_per_us;
    // The floors charge nothing for this, and so skip planning shared memory.
    if (c_.unshared_sm_us > 0 && !leaves_room()) us += c_.unshared_sm_us;
    if (spec_.reduction == Reduction::launch) {
      us += c_.second_launch_us +
            (real(cut_.partial_bytes) + output_bytes() * (spec_.swap ? c_.swapped_sum_weight : 0)) /
                c_.summing_bytes_per_clock / chip_.clocks_per_us;
    }
    if (quantizes_later(spec_, problem_)) {
      // Each element is read as f32, and written as a code.
      us += c_.second_launch_us + 5 * real(problem_.m * problem_.d_columns()) * real(cut_.batch) /
                                      chip_.memory_bytes_per_us;
    }
    return us;
  }

  const Problem& problem_;
  const Chip& chip_;
  const Config& config_;
  const detail::Spec& spec_;
  const Partition& cut_;
  const TileCost& tile_;
  const CostConstants& c_;
};

// For the floors: no charge for what a choice that is still open may escape.
constexpr CostConstants any_store{.lane_store_extra = 0,
                                  .transposed_store_extra = 0,
                                  .split_sector_extra = 0,
                                  .stage_setup_us = 0,
                                  .unshared_sm_us = 0};
constexpr CostConstants any_split = [] {
  CostConstants constants = any_store;
  constants.worst_tile_weight = constants.crowding_extra = constants.reader_clocks = 0;
  return constants;
}();
constexpr double below_rounding = 1 - 1e-9;

}  // namespace

// The margins are what clang was seen to need.
bool strains_amd_compiler(const detail::Spec& spec) {
  if (!is_amd(spec.target)) return false;
  const bool gathers = spec.a_major == detail::Major::mn || spec.b_major == detail::Major::mn;
  const bool widens = spec.instruction == Instruction::dpp && spec.input == detail::Type::bf16;
  const bool codes = spec.promotes || spec.decodes(Side::a) || spec.decodes(Side::b);
  const detail::Needs needs = needs_of(spec);
  const double margin = 1.2 + 0.1 * needs.fragment_tiles + (gathers ? 0.6 : 0) + (codes ? 0.6 : 0) +
                        (widens ? 0.6 : 0) + (spec.target == detail::Target::gfx1100 ? 0.2 : 0);
  const int sums = spec.sums_per_lane() * spec.sum_bytes() / 4;
  const double others = (tile_registers(spec, needs) - sums) * margin + 40;
  const int phases = spec.pipeline == PipelineKind::async ? 1 : spec.stages;
  return others > 256 || sums + others > available_registers(spec, needs) ||
         multiplies_per_k_tile(spec) * phases > 2048;
}

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants) {
  if (problem.empty()) return 0;
  const TileCost tile(chip, config.spec, {problem, chip, config.spec, constants}, constants);
  const Partition cut =
      problem.has_ragged_rows() ? Partition(problem, chip, config, TileCount::expected) : partition;
  return Model(problem, chip, config, cut, tile, constants).total_us();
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
  return Model(problem_, chip_, config, cut, tile_, any_split).least_us() * below_rounding;
}

double Floors::split_us(const Config& split) const {
  Config config = ideal(split);
  const Partition cut(problem_, chip_, config, TileCount::expected);
  if (cut.slots == 0) return std::numeric_limits<double>::infinity();
  config.band = best_band(config.spec, cut);
  return Model(problem_, chip_, config, cut, tile_, any_store).total_us() * below_rounding;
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
