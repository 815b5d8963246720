#include "select/candidates.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "select/pipelines.hpp"
#include "select/staging.hpp"

namespace gemmloom {
namespace {

using detail::ceil_div;
using detail::Instruction;
using detail::PipelineKind;
using detail::Reduction;
using detail::Scheduler;
using detail::Side;
using detail::Spec;
using detail::Store;
using std::int64_t;
using Pair = std::array<int, 2>;

/// The requested value, or else each proposal.
template <class T, class Visit>
void choose(const std::optional<T>& requested, std::initializer_list<T> proposals, Visit visit) {
  if (requested) return visit(*requested);
  for (const T& proposal : proposals) visit(proposal);
}

Spec with_lookup(Spec spec, const Problem& problem) {
  spec.grouping = static_cast<detail::Grouping>(problem.grouping);  // in the same order
  spec.listed = problem.listed;
  spec.lookup = problem.fold.present()      ? detail::Lookup::folded
                : problem.gathered_from > 0 ? detail::Lookup::gathered
                                            : detail::Lookup::strided;
  spec.fold_axes = static_cast<detail::u8>(problem.fold.axes.size());
  for (const Fold::Axis& axis : problem.fold.axes) spec.fold_divides |= axis.divisor > 1;
  if (problem.has_ragged_rows() && spec.d_column_major) spec.d_vectors = false;
  return spec;
}

/// Fixes a configuration's fields one step at a time; each step calls the next for each choice.
class Enumerator {
 public:
  const Problem& problem;
  const Chip& chip;
  const Request& request;
  const Take& take;
  const Reject& reject;

  void start(PipelineKind pipeline) {
    const bool sums_differently =
        pipeline == PipelineKind::specialized || pipeline == PipelineKind::wave_groups;
    if (request.batch_invariant && sums_differently && !request.pipeline) return;
    Spec spec{.target = chip.target,
              .d_column_major = problem.matrix_d().column_major(),
              .d_vectors = problem.matrix_d().has_whole_vectors(),
              .pipeline = pipeline,
              .preshuffled = request.preshuffle.value_or(false)};
    spec = with_lookup(with_epilogue(spec, problem), problem);
    const auto major = [&](Side side) {
      // A group starts anywhere, so vectors must not run across its start.
      if (problem.grouping == Grouping::depth) return detail::Major::mn;
      if (spec.lookup_of(side) == detail::Lookup::folded)
        return problem.fold.transposed ? detail::Major::mn : detail::Major::k;
      if (side == spec.users_a() &&
          (problem.grouping == Grouping::rows || problem.gathered_from > 0))
        return detail::Major::k;
      // To stay on wgmma at any M, an operand that it cannot read is copied.
      const bool unreadable = request.batch_invariant && pipeline == PipelineKind::specialized &&
                              spec.input == detail::Type::tf32;
      const bool by_k =
          unreadable || spec.gated(side) || is_code(Factor(problem, spec.swap, side).type);
      return !by_k && kernel_operand(problem, spec.swap, side).column_major() ? detail::Major::mn
                                                                              : detail::Major::k;
    };
    choose(request.swap, {false, true}, [&](bool swap) {
      spec.swap = swap;
      spec = with_codings(spec, problem, request.decode_by_copy.value_or(false));
      if (passes_over_registers(spec)) return;
      spec.a_major = major(Side::a);
      spec.b_major = major(Side::b);
      spec.scheduler = request.scheduler.value_or(Scheduler::intrawave);
      if (pipeline == PipelineKind::specialized) return specialized_tiles(spec);
      instructions(spec);
      if (pipeline == PipelineKind::memory && !request.scheduler) {
        spec.scheduler = Scheduler::interwave;
        instructions(spec);
      }
    });
  }

 private:
  /// Whether the other swap would decode in registers what this one must copy, and is wanted.
  bool passes_over_registers(const Spec& spec) {
    if (spec.decodes(Side::a) || spec.decodes(Side::b) || request.decode_by_copy == true)
      return false;
    if (request.decode_by_copy)
      return refused({spec},
                     "this product's codes cannot be decoded in registers with these settings");
    Spec other = spec;
    other.swap = !spec.swap;
    return !request.swap && with_codings(other, problem, false).decodes(Side::a);
  }

  [[nodiscard]] int64_t extent(const Spec& spec, Side side) const {
    const int64_t rows = std::min(problem.m, 3 * typical_rows(problem));
    return std::max<int64_t>(side == spec.users_a() ? rows : problem.n, 1);
  }

  /// AMD's sums lie in runs that can be stored as they are, and its LDS is small.
  [[nodiscard]] Store by_lanes() const {
    return is_amd(chip.target) ? Store::direct : Store::staged;
  }

  bool refused(const Config& config, const char* reason) {
    if (reason != nullptr) reject(config, reason);
    return reason != nullptr;
  }

  template <class Visit>
  void with_tile(Spec& spec, std::array<int, 3> tile, Visit visit) {
    spec.tile_m = tile[0];
    spec.tile_n = tile[1];
    spec.tile_k = tile[2];
    // Padding adds zeros, which turn a sum of -0 into +0: every tile must add as many.
    const auto padded = [&](int64_t depth) { return detail::round_up(problem.k, depth); };
    if (request.batch_invariant && !request.tile &&
        padded(spec.tile_k) != padded(128 * 8 / bits_of(spec.input))) {
      return;
    }
    visit();
  }

  void specialized_tiles(Spec spec) {
    const auto teams = [&] {
      choose(request.waves, {Pair{4, 1}, Pair{8, 1}, Pair{12, 1}}, [&](Pair waves) {
        spec.waves_m = waves[0];
        spec.waves_n = waves[1];
        if (!request.waves && (spec.tile_m % (16 * waves[0]) != 0 && waves[0] > 4)) return;
        choose(request.alternate, {false, true}, [&](bool alternate) {
          spec.alternate = alternate;
          const bool one_wave = problem.m * problem.n * problem.batch <=
                                int64_t{spec.tile_m} * spec.tile_n * chip.sms;
          // A workgroup then has no second tile to overlap.
          if (alternate && !request.alternate && (one_wave || spec.listed)) return;
          if (!alternate || waves[0] == 4) return clusters(spec);
          refused({spec}, "alternating consumers need waves=4x1");
        });
      });
    };
    if (request.tile) return with_tile(spec, *request.tile, teams);

    const int64_t columns = extent(spec, Side::b);
    const int depth = 128 / bytes_of(spec.input);
    const int widths_step = spec.b_major == detail::Major::mn || spec.gated(Side::b) ? 16 : 8;
    const int smallest =
        (request.waves ? 16 * (*request.waves)[0] : 64) * (spec.gated(Side::a) ? 2 : 1);
    for (const int height : {64, 128, 192, 256}) {
      if (height - 64 >= extent(spec, Side::a) && height > smallest) break;
      int64_t fewest_tiles = columns + 1;
      for (int width = widths_step; width <= 256; width += width < 128 ? widths_step : 16) {
        // A wider tile is worth trying only if it takes fewer, or suits whole TMA boxes.
        const int64_t tiles = ceil_div(columns, int64_t{width});
        if (!detail::Wgmma::has_width(spec.input, width)) continue;
        const bool boxed =
            (width % 64 == 0 && width - 64 < columns) ||
            (!spec.by_tma(Side::b) && detail::is_power_of_two(width) && width / 2 < columns);
        const bool asked = request.mma && (*request.mma)[1] == width;
        if (tiles == fewest_tiles && !boxed && !asked && !(request.cluster && width == 16))
          continue;
        fewest_tiles = tiles;
        with_tile(spec, {height, width, depth}, teams);
        if (height + width <= 192 && problem.k > depth)
          with_tile(spec, {height, width, 2 * depth}, teams);
        if (!spec.decodes(Side::a)) continue;
        // Codes are narrow, so it takes deeper tiles to give TMA whole lines of them.
        if (height + width > 192 && width <= 128 && problem.k > depth)
          with_tile(spec, {height, width, 2 * depth}, teams);
        if (width <= 64 && problem.k > 2 * depth)
          with_tile(spec, {height, width, 4 * depth}, teams);
      }
    }
  }

  void instructions(Spec spec) {
    if (!is_amd(spec.instruction)) return portable_tiles(spec);
    for (const int rows : {16, 32}) {
      const detail::Depths depths = amd_depths(spec.target, spec.input, rows);
      spec.mma_rows = rows;
      for (spec.mma_k = depths.most; spec.mma_k >= std::max(depths.least, 1); spec.mma_k /= 2) {
        portable_tiles(spec);
        if (request.batch_invariant && !request.mma) return;  // each shape has its own K order
      }
    }
  }

  void portable_tiles(Spec spec) {
    spec.alternate = request.alternate.value_or(false);
    const auto teams = [&] {
      // Waves as square as they can be read the least shared memory.
      const bool tall = spec.tile_m > spec.tile_n;
      const Pair four = spec.tile_m >= 4 * spec.tile_n ? Pair{4, 1} : Pair{2, 2};
      const Pair fewest =
          std::min(spec.tile_m, spec.tile_n) < 32 && four[1] == 2 ? Pair{1, 1} : four;
      choose(request.waves, {fewest, tall ? Pair{4, 2} : Pair{2, 4}}, [&](Pair waves) {
        spec.waves_m = waves[0];
        spec.waves_n = waves[1];
        clusters(spec);
      });
    };
    if (request.tile) return with_tile(spec, *request.tile, teams);
    for (const Pair tile : {Pair{32, 32}, Pair{64, 16}, Pair{64, 32}, Pair{64, 64}, Pair{128, 64},
                            Pair{128, 128}, Pair{256, 128}, Pair{128, 256}, Pair{256, 256}}) {
      if (tile == Pair{256, 256} && !is_cdna(spec.target)) continue;
      for (const int depth_bytes : {64, 128}) {
        with_tile(spec, {tile[0], tile[1], depth_bytes * 8 / bits_of(spec.input)}, teams);
      }
    }
  }

  void clusters(Spec spec) {
    if (request.mma && *request.mma != instruction_shape(spec)) {
      refused({spec},
              is_amd(spec.target)
                  ? "the chip has no such mma for this type: `gemmloom configs` lists them"
                  : "mma must be 64x(tile width)x(32 bytes) on wgmma, 16x8x(32 bytes) on mma.sync, "
                    "or 1x1x1 "
                    "for exact f32");
      return;
    }
    if (refused({spec}, why_not_preshuffled(problem, spec))) return;
    spec = with_output_scales(with_scale_runs(spec, problem), problem);
    spec.buffer_loads = suits_buffer_loads(problem, spec);
    choose(request.cluster, {Pair{1, 1}, Pair{2, 1}, Pair{1, 2}}, [&](Pair cluster) {
      spec.cluster_m = cluster[0];
      spec.cluster_n = cluster[1];
      const bool lacks_partner = (cluster[0] > 1 && extent(spec, Side::a) <= spec.tile_m) ||
                                 (cluster[1] > 1 && extent(spec, Side::b) <= spec.tile_n);
      const bool portable = spec.instruction != Instruction::wgmma && cluster != Pair{1, 1};
      if (!request.cluster && (lacks_partner || portable)) return;
      Config config{.spec = spec,
                    .sms = request.sms.value_or(0),
                    .decode_by_copy = request.decode_by_copy.value_or(false)};
      // The reduction decides what the kernel stores, so a TMA store cannot be judged yet.
      if (settle_memory(config, request.store == Store::tma ? Store::staged
                                                            : request.store.value_or(by_lanes())))
        splits(config);
    });
  }

  /// Only ways to split K that fill idle SMs are proposed.
  void splits(const Config& whole) {
    const int split_k = request.split_k.value_or(1);
    const int stream_k = request.stream_k.value_or(0);
    if (split_k > 1 && stream_k > 0) {
      refused(whole, "split_k and stream_k exclude each other");
      return;
    }
    const Partition unsplit(problem, chip, whole, TileCount::expected);
    const auto propose = [&](Reduction reduction, int64_t parts, int streamed) {
      if (request.reduction.value_or(reduction) != reduction) return;
      Config config = whole;
      config.spec.reduction = reduction;
      config.split_k = static_cast<int>(parts);
      config.stream_k = streamed;
      finish(config);
    };
    const auto propose_split = [&](int64_t parts) {
      for (const Reduction reduction :
           {Reduction::cluster, Reduction::workspace, Reduction::launch}) {
        propose(reduction, parts, 0);
      }
    };
    const Reduction asked = request.reduction.value_or(Reduction::none);
    if (split_k > 1) {
      refused(whole, request.reduction == Reduction::none ? "split_k needs a reduction" : nullptr);
      return propose_split(split_k);
    }
    if (stream_k > 0) {
      refused(whole, request.reduction && asked != Reduction::workspace
                         ? "stream_k needs reduction=workspace"
                         : nullptr);
      return propose(Reduction::workspace, 1, stream_k);
    }
    if (asked != Reduction::none) {
      if (!request.split_k) return propose_split(2);
      refused(whole, "a reduction needs split_k above 1, or stream_k");
      return;
    }
    propose(Reduction::none, 1, 0);
    if (unsplit.last_wave == 0 || unsplit.last_wave == unsplit.slots) return;

    constexpr int64_t least_k_tiles = 2;
    const int64_t deepest = unsplit.k_tiles / least_k_tiles;
    const int64_t filling = std::min({unsplit.slots / unsplit.last_wave, deepest, int64_t{1000}});
    if (!request.split_k && filling > 1) {
      if (filling <= 16) propose(Reduction::workspace, filling, 0);
      if (filling > 3 && unsplit.tiles > unsplit.slots)
        propose(Reduction::workspace, std::min<int64_t>(filling / 2, 4), 0);
      if (unsplit.tiles < unsplit.slots) {
        if (filling > 2) propose(Reduction::launch, filling, 0);
        const int plane = whole.spec.cluster_size();
        for (int parts = 2; parts <= filling && parts * plane <= max_cluster_size; ++parts) {
          if (unsplit.tiles <= chip.resident_clusters.at(parts * plane))
            propose(Reduction::cluster, parts, 0);
        }
      }
    }
    if (!request.stream_k && deepest >= 4 && unsplit.tiles * 8 > unsplit.slots) {
      if (unsplit.last_wave * 8 > unsplit.slots) propose(Reduction::workspace, 1, 1);
      if (unsplit.tiles > unsplit.slots) propose(Reduction::workspace, 1, 2);
    }
  }

  void finish(Config config) {
    Spec& spec = config.spec;
    if (spec.reduction == Reduction::cluster) spec.cluster_k = config.split_k;
    if (spec.reduction == Reduction::launch) {
      if (refused(config, spec.fusion.gated ? "reduction=launch cannot apply a gate" : nullptr))
        return;
      // The first kernel stores plain partial products, in its own orientation.
      spec = with_epilogue(spec, Problem{});
      spec.output = sum_type(spec.input);
      spec.d_column_major = spec.swap;
      spec.d_vectors = true;
    }
    spec.store = Store::tma;
    const bool by_tma = spec.instruction == Instruction::wgmma && why_not_epilogue(spec) == nullptr;
    if (!settle_memory(config, request.store.value_or(by_tma ? Store::tma : by_lanes()))) return;
    const Partition partition(problem, chip, config);
    if (refused(config, partition.why_not(config))) return;
    config.band = request.band.value_or(best_band(spec, partition));
    take(config, partition);
    if (request.stages) return;
    for (const int stages : other_stages(spec, chip, partition.tiles > partition.slots)) {
      Config variant = config;
      variant.spec = with_stages(spec, stages, chip);
      const Partition cut(problem, chip, variant);
      if (pipeline_of(spec).why_not(variant.spec) == nullptr && cut.why_not(variant) == nullptr)
        take(variant, cut);
    }
  }

  /// Chooses the stages, and says whether the kernel can then be built.
  bool settle_memory(Config& config, Store store) {
    Spec& spec = config.spec;
    spec.stages = request.stages.value_or(fewest_stages(spec));
    spec.store = store;
    if (refused(config, pipeline_of(spec).why_not(spec))) return false;
    spec = with_stages(spec, request.stages.value_or(default_stages(spec, chip)), chip);
    return !refused(config, shared_bytes_of(spec) > chip.shared_bytes
                                ? "the stages do not fit in shared memory"
                                : nullptr);
  }

  /// The band that makes one die's wave of tiles about square, and so reads the least.
  static int best_band(const Spec& spec, const Partition& partition) {
    if (spec.ragged(spec.users_a())) {
      // Its bands are of the user's rows, whatever the swap.
      const int height = spec.tile_rows(spec.users_a()) * spec.sharers(spec.users_b());
      return static_cast<int>(std::bit_floor(std::max(2048U / height, 1U)));
    }
    const double aspect =
        static_cast<double>(spec.tile_n * spec.cluster_n) / (spec.tile_m * spec.cluster_m);
    const double slots = static_cast<double>(partition.slots) / static_cast<double>(partition.dies);
    const double height = std::sqrt(slots * aspect);
    const double tiles_m = std::max(static_cast<double>(partition.tiles_m), 1.0);
    const double bands = std::max(std::round(tiles_m / height), 1.0);
    // Over several waves, powers of two measured 2-4% faster than their neighbours.
    if (bands > 1 && partition.tiles > partition.slots)
      return 1 << std::lround(std::log2(std::max(height, 1.0)));
    return static_cast<int>(std::ceil(tiles_m / bands));
  }
};

}  // namespace

void enumerate(const Problem& problem, const Chip& chip, const Request& request,
               PipelineKind pipeline, const Take& take, const Reject& reject) {
  Enumerator{problem, chip, request, take, reject}.start(pipeline);
}

}  // namespace gemmloom
