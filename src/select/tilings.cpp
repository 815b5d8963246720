#include "select/tilings.hpp"

#include <algorithm>

#include "select/partition.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

using detail::ceil_div;
using detail::PipelineKind;
using detail::Scheduler;
using detail::Side;
using detail::Spec;
using std::int64_t;
using Pair = std::array<int, 2>;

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

/// Fixes a tiling's fields one step at a time; each step calls the next for each choice.
class Tiler {
 public:
  const Problem& problem;
  const Chip& chip;
  const Request& request;
  const std::function<void(const Spec&)>& visit;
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
    if (request.decode_by_copy) {
      reject({spec}, "this product's codes cannot be decoded in registers with these settings");
      return true;
    }
    Spec other = spec;
    other.swap = !spec.swap;
    return !request.swap && with_codings(other, problem, false).decodes(Side::a);
  }

  template <class Next>
  void with_tile(Spec& spec, std::array<int, 3> tile, Next next) {
    spec.tile_m = tile[0];
    spec.tile_n = tile[1];
    spec.tile_k = tile[2];
    // Padding adds zeros, which turn a sum of -0 into +0: every tile must add as many.
    const auto padded = [&](int64_t depth) { return detail::round_up(problem.k, depth); };
    if (request.batch_invariant && (!request.tile || request.every_launch) &&
        padded(spec.tile_k) != padded(128 * 8 / bits_of(spec.input))) {
      return reject({spec}, "this tile pads K differently from the others");
    }
    next();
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
          if (!alternate || waves[0] == 4) return offer(spec);
          reject({spec}, "alternating consumers need waves=4x1");
        });
      });
    };
    if (request.tile) return with_tile(spec, *request.tile, teams);

    const int64_t columns = extent(problem, spec, Side::b);
    const int depth = 128 / bytes_of(spec.input);
    const int widths_step = spec.b_major == detail::Major::mn || spec.gated(Side::b) ? 16 : 8;
    const int smallest =
        (request.waves ? 16 * (*request.waves)[0] : 64) * (spec.gated(Side::a) ? 2 : 1);
    for (const int height : {64, 128, 192, 256}) {
      if (height - 64 >= extent(problem, spec, Side::a) && height > smallest) break;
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
        // Each shape has its own K order, so the first that can serve is the only one.
        if (request.batch_invariant && !request.mma && !is_deeper_than_scales(problem, spec))
          return;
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
        offer(spec);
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

  void offer(Spec spec) {
    if (request.mma && *request.mma != instruction_shape(spec)) {
      return reject(
          {spec},
          is_amd(spec.target)
              ? "the chip has no such mma for this type: `gemmloom configs` lists them"
              : "mma must be 64x(tile width)x(32 bytes) on wgmma, 16x8x(32 bytes) on mma.sync, "
                "or 1x1x1 for exact f32");
    }
    if (const char* reason = why_not_preshuffled(problem, spec)) return reject({spec}, reason);
    if (spec.integer_sums && (spec.input != detail::Type::int8 || spec.promotes))
      return reject({spec},
                    "an int32 result needs a chip with int8 instructions, and not wave_groups");
    spec = with_output_scales(with_scale_runs(spec, problem), problem);
    spec.buffer_loads = suits_buffer_loads(problem, spec);
    visit(spec);
  }
};

}  // namespace

void for_each_tiling(const Problem& problem, const Chip& chip, const Request& request,
                     PipelineKind pipeline, const std::function<void(const Spec&)>& visit,
                     const Reject& reject) {
  Tiler{problem, chip, request, visit, reject}.start(pipeline);
}

int64_t extent(const Problem& problem, const Spec& spec, Side side) {
  const int64_t rows = std::min(problem.m, 3 * typical_rows(problem));
  return std::max<int64_t>(side == spec.users_a() ? rows : problem.n, 1);
}

}  // namespace gemmloom
