#include "select/cost.hpp"

#include <algorithm>
#include <cmath>

#include "select/epilogue.hpp"
#include "select/pipelines.hpp"
#include "select/staging.hpp"

namespace gemmloom {
namespace {

using detail::Instruction;
using detail::PipelineKind;
using detail::Reduction;
using detail::Side;
using detail::Type;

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

double real(std::int64_t count) { return static_cast<double>(count); }

class Model {
 public:
  Model(const Problem& problem, const Chip& chip, const Config& config, const Partition& partition,
        const CostConstants& constants)
      : problem_(problem),
        chip_(chip),
        config_(config),
        spec_(config.spec),
        cut_(partition),
        c_(constants) {}

  [[nodiscard]] double total_us() const {
    const double steps = real(cut_.tiles) * real(cut_.k_tiles) * spec_.cluster_m * spec_.cluster_n;
    const double per_sm = steps / chip_.sms / chip_.clocks_per_us;
    const double l2_us = l2_bytes() / c_.l2_bytes_per_clock / chip_.clocks_per_us * 132 / chip_.sms;
    const double memory_us = memory_bytes() / chip_.memory_bytes_per_us / c_.memory_efficiency;
    const double useful = filled(Side::a) * filled(Side::b);
    const double energy_us =
        per_sm * math_clocks() * c_.math_energy * (useful + (1 - useful) * c_.padding_energy) +
        per_sm * (shared_clocks() * c_.shared_energy + lane_clocks() * c_.lane_energy) +
        l2_us * c_.l2_energy +
        per_sm * (tile_bytes(Side::a) + tile_bytes(Side::b)) / 128 * c_.fill_energy +
        memory_us * c_.memory_energy;

    const double fixed_us =
        (epilogue_clocks() + joining_clocks()) / chip_.clocks_per_us + launch_us();
    const double path_us = slowest({path_clocks() / chip_.clocks_per_us, l2_us}) + fixed_us;
    // Idle time buys a higher clock, but at a higher voltage: it is won back only in part.
    const double capped_us = path_us * std::pow(energy_us / path_us, c_.energy_share);
    const double streaming_us =
        memory_us + starved_us(memory_us) + fixed_us * c_.streaming_exposure + c_.streaming_us;
    return slowest({std::max(path_us, capped_us), streaming_us}) + copies_us();
  }

 private:
  [[nodiscard]] bool by_wgmma() const { return spec_.instruction == Instruction::wgmma; }
  [[nodiscard]] double tile_bytes(Side side) const { return operand_tile(spec_, side).bytes(); }
  /// The share of the tiles' rows that lie inside the matrix.
  [[nodiscard]] double filled(Side side) const {
    return side == Side::a
               ? real(cut_.rows) / real(cut_.tiles_m * spec_.cluster_m * spec_.tile_m)
               : real(cut_.columns) / real(cut_.tiles_n * spec_.cluster_n * spec_.tile_n);
  }
  /// The lines of a K tile that lie past the matrix's edge. The fewer tiles an SM takes, the more
  /// the worst of them counts, and not the average.
  [[nodiscard]] double outside_lines(Side side) const {
    if (!spec_.by_tma(side) || spec_.ragged(side)) return 0;
    const double mean = 1 - filled(side);
    const double tiles =
        real(side == Side::a ? cut_.tiles_m * spec_.cluster_m : cut_.tiles_n * spec_.cluster_n);
    const double rounds = std::ceil(real(cut_.tiles) / real(cut_.slots));
    return (mean + (std::min(mean * tiles, 1.0) - mean) * c_.worst_tile_weight / rounds) *
           tile_bytes(side) / 128;
  }
  /// How many clusters read each line of an operand.
  [[nodiscard]] double readers(Side side) const { return cut_.readers(spec_, side); }
  /// A line of a tile costs more where the operand's pitch leaves it across two cache lines.
  [[nodiscard]] double straddling(Side side) const {
    const Matrix lines = kernel_operand(problem_, spec_.swap, side).by_lines();
    const std::int64_t pitch = lines.layout.row_stride * lines.element_bytes;
    return lines.rows > 1 && pitch > 128 && pitch % 16 == 0 && pitch % 128 != 0
               ? 1 + c_.straddling_extra
               : 1;
  }
  /// Whether deferred stores pay. They do not where the loads wait for memory anyway.
  [[nodiscard]] bool spreads_stores() const {
    return defers_stores(spec_) && cut_.tiles > cut_.slots &&
           std::min(readers(Side::a), readers(Side::b)) >= 4;
  }
  [[nodiscard]] double output_bytes() const {
    return real(cut_.rows) * real(cut_.columns) * real(cut_.batch) * element_bytes(problem_.output);
  }

  [[nodiscard]] double math_clocks() const {
    const bool hopper = chip_.target == detail::Target::sm_90a;
    double rate = chip_.flops_per_clock_on(spec_.input, spec_.multiplied(Side::b));
    if (hopper && !by_wgmma() && spec_.input != Type::f32 && spec_.input != Type::f64) rate *= 0.62;
    if (spec_.instruction == Instruction::mfma) {
      rate *= real(spec_.mma_k) / amd_depths(spec_.target, spec_.input, spec_.mma_rows).most;
    }
    return 2.0 * spec_.tile_m * spec_.tile_n * spec_.tile_k / rate;
  }

  /// What lanes spend on decoding and promoting one K tile, by a count of instructions.
  [[nodiscard]] double lane_clocks() const {
    constexpr double lanes_per_clock = 128;
    double operations = 0;
    for (const Side side : {Side::a, Side::b}) {
      if (!spec_.decodes(side)) continue;
      const int readers = by_wgmma() ? 1 : side == Side::a ? spec_.waves_n : spec_.waves_m;
      const double per_code =
          (spec_.stored(side) == Type::int4 ? 2.5 : 3.25) + (spec_.lane_order ? 0 : 1);
      operations += per_code * readers * spec_.tile_rows(side) * spec_.tile_k;
    }
    if (spec_.promotes) {
      const int runs = by_wgmma() ? scale_slots(spec_) : k_slices(spec_);
      operations += (scales_each_column(spec_) ? 2.5 : 1) * runs * spec_.tile_m * spec_.tile_n;
    }
    return operations / lanes_per_clock;
  }

  /// The scales that a lane reads or multiplies for each promoted piece.
  [[nodiscard]] double piece_scales() const {
    return spec_.promotes ? promoted_scales(spec_) * (scales_each_column(spec_) ? 3 : 1) : 0;
  }

  /// What all warpgroups together spend on one K tile, beside their multiplies.
  [[nodiscard]] double issue_clocks() const {
    const int batches = spec_.decodes(Side::a) ? spec_.tile_k / decoded_chunk(spec_)
                        : spec_.promotes       ? promoted_pieces(spec_)
                                               : 0;
    return lane_clocks() * c_.lane_weight +
           batches * spec_.waves() / 4.0 *
               (c_.batch_clocks + piece_scales() * c_.scale_read_clocks) +
           (scale_entries(spec_, Side::a) + scale_entries(spec_, Side::b)) * c_.scale_entry_clocks;
  }

  /// One K tile, for a warpgroup that has the tensor cores whenever it wants them.
  [[nodiscard]] double group_clocks() const {
    const double share = 4.0 / spec_.waves();
    if (spec_.decodes(Side::a)) {
      return (math_clocks() * c_.decode_overlap + lane_clocks() * c_.decode_clocks) * share +
             real(spec_.tile_k / decoded_chunk(spec_)) * c_.chunk_clocks;
    }
    if (!spec_.promotes) return 0;
    const double width = promoted_width(spec_);
    const int pieces = promoted_pieces(spec_);
    return math_clocks() * share + (pieces > 1 ? 0 : c_.stage_clocks) +
           (spec_.suppliers() - 1) * c_.remote_clocks +
           pieces *
               (c_.piece_clocks + width / 2 * c_.add_clocks + piece_scales() * c_.scale_clocks);
  }

  [[nodiscard]] double shared_clocks() const {
    const double a = tile_bytes(Side::a);
    const double b = tile_bytes(Side::b);
    const int reads_of_a = spec_.promotes ? spec_.tile_n / promoted_width(spec_) : 1;
    if (by_wgmma())
      return (a * reads_of_a + b * spec_.tile_m / 64 + (a + b) * c_.shared_write_weight) / 128;
    return (a * (spec_.waves_n + 1) + b * (spec_.waves_m + 1)) / 128;
  }

  /// What the producers' lanes spend on one K tile's sides that TMA cannot load.
  [[nodiscard]] double feed_clocks() const {
    if (spec_.all_by_tma()) return 0;
    double clocks = c_.feed_step_clocks;
    for (const Side side : {Side::a, Side::b}) {
      if (spec_.by_tma(side)) continue;
      const bool folded = spec_.lookup_of(side) == detail::Lookup::folded;
      const int axes =
          spec_.fold_axes * (spec_.major(side) == detail::Major::mn || spec_.fold_divides ? 3 : 1);
      clocks += vectors_per_lane(spec_, side, detail::group_threads) *
                (c_.feed_clocks + (folded ? axes * c_.fold_clocks : 0));
    }
    return clocks;
  }

  /// One K tile, as one SM's share of the time.
  [[nodiscard]] double step_clocks() const {
    // TMA moves a line in a clock or two, however short it is.
    const auto moved = [&](Side side) {
      return tile_bytes(side) * (by_wgmma() ? 128.0 / operand_tile(spec_, side).width() : 1) *
             straddling(side);
    };
    const double load = (moved(Side::a) + moved(Side::b)) / c_.sm_bytes_per_clock;
    if (by_wgmma()) {
      const double outside =
          (outside_lines(Side::a) + outside_lines(Side::b)) * c_.outside_line_clocks;
      const double exposed = c_.team_clocks * 4 / spec_.waves();
      const double narrow =
          spec_.promotes ? promoted_pieces(spec_) * spec_.waves() * c_.narrow_clocks : 0;
      const double busy =
          slowest({math_clocks(), shared_clocks() + narrow, issue_clocks(), group_clocks()});
      const double latency = c_.load_latency * (spreads_stores() ? c_.deferred_latency : 1) + busy +
                             outside * c_.outside_latency_weight +
                             (spec_.suppliers() > 1 ? c_.multicast_latency : 0);
      return slowest({busy + exposed, load + outside + c_.step_clocks, feed_clocks(),
                      latency / (spec_.stages - 1)});
    }
    // Only other workgroups, or a pipeline's own overlap, hide barriers and reads.
    const detail::Needs needs = needs_of(spec_);
    const double company = std::min<double>(workgroups_per_sm(spec_, chip_),
                                            std::ceil(real(cut_.clusters) / chip_.sms));
    const double ahead =
        spec_.pipeline == PipelineKind::async ? spec_.stages - 1 : needs.staged_tiles;
    const double barriers = (needs.buffers > 1 ? 1 : 2) * c_.barrier_clocks *
                            (company > 1 ? c_.barrier_exposure / company : 1);
    const double staging = needs.staged_tiles > 0 ? c_.staging_weight * load : 0;
    const double direct =
        !needs.direct_b ? 0
                        : load * spec_.waves_m * (spec_.preshuffled ? 1 : c_.plain_direct_weight);
    return company * (strains_amd_compiler(spec_) ? 4 : 1) *
           (barriers + staging + c_.fragment_exposure * shared_clocks() +
            slowest({math_clocks() + lane_clocks(), shared_clocks(), load, direct,
                     c_.lane_latency / ahead / company}));
  }

  /// `followed` says that the workgroup takes another tile.
  [[nodiscard]] double epilogue_clocks(bool followed = false) const {
    const bool by_tma = spec_.store == detail::Store::tma;
    const int width = stored_per_wave(spec_, Side::b);
    const double by_lanes = by_tma            ? real(width % patch_columns(spec_)) / width
                            : spec_.d_vectors ? 1
                                              : 3;
    const double bytes = real(spec_.tile_m * spec_.tile_n) * bytes_of(spec_.output) *
                         (1 + by_lanes * c_.lane_store_extra) *
                         (spec_.stores_transposed() ? 1 + c_.transposed_store_extra : 1);
    const double waiting = by_tma ? patches_per_wave(spec_) - spec_.store_buffers : 0;
    return c_.tile_clocks + patches_per_wave(spec_) * c_.patch_clocks +
           bytes / c_.store_bytes_per_clock *
               (followed && spreads_stores() ? c_.deferred_exposure : 1) +
           waiting * spec_.waves() * c_.buffer_wait_clocks;
  }

  [[nodiscard]] double joining_clocks() const {
    const double sums = static_cast<double>(spec_.tile_m) * spec_.tile_n * spec_.sum_bytes();
    if (spec_.reduction == Reduction::cluster) {
      return c_.cluster_sum_clocks +
             (inbox_bytes(spec_) + sums * c_.cluster_send_weight) / c_.cluster_sum_bytes_per_clock;
    }
    if (spec_.reduction != Reduction::workspace || cut_.dealt_tiles == 0) return 0;
    const double parts = std::max(
        real(cut_.workers) / real(cut_.dealt_tiles) + (config_.stream_k > 0 ? 0.5 : 0), 2.0);
    return (spec_.promotes || spec_.decodes(Side::a) ? c_.coded_join_weight : 1) *
           (c_.workspace_sum_clocks +
            parts * (c_.workspace_part_clocks + sums / c_.workspace_bytes_per_clock));
  }

  /// The busiest SM's K tiles, and its epilogues but the last.
  [[nodiscard]] double path_clocks() const {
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
    const double main_loop = steps * step_clocks();
    const double epilogues = (tiles - 1) * epilogue_clocks(true);
    if (!spec_.alternate) return main_loop + epilogues;
    return std::max(main_loop + epilogues * c_.alternating_exposure, (main_loop + epilogues) / 2);
  }

  /// A last wave of few tiles cannot keep memory busy.
  [[nodiscard]] double starved_us(double memory_us) const {
    if (cut_.whole_tiles <= cut_.slots || cut_.dealt_tiles > 0) return 0;
    const double wave_us = real(cut_.k_tiles) * step_clocks() / chip_.clocks_per_us;
    return std::max(wave_us - memory_us * real(cut_.last_wave) / real(cut_.tiles), 0.0) *
           c_.starved_weight;
  }

  [[nodiscard]] double l2_bytes() const {
    const double per_step = tile_bytes(Side::a) * spec_.cluster_m * filled(Side::a) +
                            tile_bytes(Side::b) * spec_.cluster_n * filled(Side::b);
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

  /// Each wave reads the rows that its tiles cover; what fits in L2 is read once.
  [[nodiscard]] double memory_bytes() const {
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
      return (1 - 1 / readers(side)) * weight;
    };
    reads += a * contested(Side::a) + b * contested(Side::b);
    if (config_.stream_k > 0) {
      // Workers at different depths of K share a line only if L2 keeps it.
      const double unshared = real(cut_.dealt_tiles) / real(cut_.batch) *
                              (a / real(cut_.tiles_m) + b / real(cut_.tiles_n));
      reads += std::max(unshared - wave_bytes, 0.0) * missed * c_.stream_locality_loss;
    }
    return reads * real(cut_.batch) + output_bytes() * c_.write_weight;
  }

  [[nodiscard]] double launch_us() const {
    double us = c_.launch_us + (spec_.cluster_size() - 1) * c_.cluster_launch_us;
    const bool shares_sm = shared_bytes_of(spec_) <= half_sm_bytes(chip_) &&
                           ((by_wgmma() ? group_block_registers(spec_) : spec_.sums_per_lane()) +
                            40) * (thread_count(spec_, needs_of(spec_)) + 96) <=
                               32768;
    if (!shares_sm) us += c_.unshared_sm_us;
    us += (tile_bytes(Side::a) + tile_bytes(Side::b)) / c_.first_stage_bytes_per_clock /
          chip_.clocks_per_us;
    if (spec_.reduction == Reduction::launch) {
      us += c_.second_launch_us +
            2 * real(cut_.partial_bytes) / c_.l2_bytes_per_clock / chip_.clocks_per_us;
    }
    if (quantizes_later(spec_, problem_)) {
      // Each element is read as f32, and written as a code.
      us += c_.second_launch_us + 5 * real(problem_.m * problem_.d_columns()) * real(cut_.batch) /
                                      chip_.memory_bytes_per_us;
    }
    return us;
  }

  [[nodiscard]] double copies_us() const {
    double us = 0;
    for (const Side side : {Side::a, Side::b}) {
      if (!needs_copy(problem_, spec_, side)) continue;
      const Matrix operand = kernel_operand(problem_, spec_.swap, side);
      const double line = real(operand.columns) * operand.element_bytes +
                          real(problem_.k) * bits_of(spec_.stored(side)) / 8;
      us += c_.launch_us +
            real(operand.rows) * line * real(operand.batch) / chip_.memory_bytes_per_us;
    }
    return us;
  }

  const Problem& problem_;
  const Chip& chip_;
  const Config& config_;
  const detail::Spec& spec_;
  const Partition& cut_;
  const CostConstants& c_;
};

}  // namespace

// The margins are what clang was seen to need.
bool strains_amd_compiler(const detail::Spec& spec) {
  if (!is_amd(spec.target)) return false;
  const bool gathers = spec.a_major == detail::Major::mn || spec.b_major == detail::Major::mn;
  const bool widens = spec.instruction == Instruction::dpp && spec.input == Type::bf16;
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
  if (problem.has_ragged_rows())
    return Model(problem, chip, config, {problem, chip, config, TileCount::expected}, constants)
        .total_us();
  return Model(problem, chip, config, partition, constants).total_us();
}

}  // namespace gemmloom
