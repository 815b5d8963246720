// wgmma: four waves multiply from shared memory, which TMA fills.
#include "select/family/family.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace warpgroup {

using Pair = std::array<int, 2>;

void propose_tiles(const Tiler& tiler, Spec spec) {
  const Request& request = tiler.request;
  const Problem& problem = tiler.problem;
  const auto with_tile = [&](std::array<int, 3> tile) {
    if (!tiler.with_tile(spec, tile)) return;
    choose(request.waves, {Pair{4, 1}, Pair{8, 1}, Pair{12, 1}}, [&](Pair waves) {
      spec.waves_m = waves[0];
      spec.waves_n = waves[1];
      if (!request.waves && (spec.tile_m % (16 * waves[0]) != 0 && waves[0] > 4)) return;
      choose(request.alternate, {false, true}, [&](bool alternate) {
        spec.alternate = alternate;
        const bool one_wave = problem.m * problem.n * problem.batch <=
                              int64_t{spec.tile_m} * spec.tile_n * tiler.chip.sms;
        // A workgroup then has no second tile to overlap.
        if (alternate && !request.alternate && (one_wave || spec.listed)) return;
        if (!alternate || waves[0] == 4) return tiler.offer(spec);
        tiler.reject({spec}, "alternating consumers need waves=4x1");
      });
    });
  };
  if (request.tile) return with_tile(*request.tile);

  const int64_t columns = extent(problem, spec, Side::b);
  const int depth = 128 / bytes_of(spec.input);
  const int widths_step = spec.b_major == detail::Major::mn || spec.gated(Side::b) ? 16 : 8;
  const int smallest =
      (request.waves ? 16 * (*request.waves)[0] : 64) * (spec.gated(Side::a) ? 2 : 1);
  for (const int height : {64, 128, 192, 256, 384}) {
    if (height > 256 && !(spec.by_waves && spec.gated(Side::a))) break;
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
      if (tiles == fewest_tiles && !boxed && !asked && !(request.cluster && width == 16)) continue;
      fewest_tiles = tiles;
      if (spec.by_waves) {
        if (width > detail::most_narrow_columns) break;
        with_tile({height, width, 2 * depth});
        if (problem.k > 2 * depth) with_tile({height, width, 4 * depth});
        continue;
      }
      with_tile({height, width, depth});
      if (height + width <= 192 && problem.k > depth) with_tile({height, width, 2 * depth});
      if (!spec.decodes(Side::a)) continue;
      // Codes are narrow, so it takes deeper tiles to give TMA whole lines of them.
      if (height + width > 192 && width <= 128 && problem.k > depth)
        with_tile({height, width, 2 * depth});
      if (width <= 64 && problem.k > 2 * depth) with_tile({height, width, 4 * depth});
    }
  }
}

/// A tile that is asked for with no instruction is on wgmma. So is every tile of a batch-invariant
/// product, since the two round differently.
void propose(const Tiler& tiler, Spec spec) {
  const Request& request = tiler.request;
  const bool asked = request.mma && (*request.mma)[0] == 16;
  if (!asked) propose_tiles(tiler, spec);
  const bool open = !request.mma && !request.tile && !request.batch_invariant;
  spec.by_waves = true;
  if (asked ||
      (open && spec.decodes(Side::a) && !spec.promotes && spec.b_major == detail::Major::k &&
       typical_rows(tiler.problem) <= detail::most_narrow_columns)) {
    propose_tiles(tiler, spec);
  }
}

/// The scales that a lane reads or multiplies for each promoted piece.
double piece_scales(const Spec& spec) {
  return spec.promotes ? promoted_scales(spec) * (scales_each_column(spec) ? 3 : 1) : 0;
}

double issue_clocks(const Spec& spec, double lanes, const CostConstants& c) {
  const int batches = spec.promotes         ? promoted_pieces(spec)
                      : spec.lanes_read_a() ? spec.tile_k / held_chunk(spec)
                                            : 0;
  return lanes * c.lane_weight +
         batches * spec.waves() / 4.0 *
             (c.batch_clocks + piece_scales(spec) * c.scale_read_clocks) +
         (scale_entries(spec, Side::a) + scale_entries(spec, Side::b)) * c.scale_entry_clocks;
}

double group_clocks(const Spec& spec, double math, double lanes, const CostConstants& c) {
  const double share = 4.0 / spec.waves();
  if (spec.lanes_read_a() && !spec.promotes) {
    return (math * c.decode_overlap + lanes * c.decode_clocks) * share +
           real(spec.tile_k / held_chunk(spec)) * c.chunk_clocks;
  }
  if (!spec.promotes) return 0;
  const double width = promoted_width(spec);
  const int pieces = promoted_pieces(spec);
  const double widening =
      spec.widens_to_fp8() ? spec.tile_m * spec.tile_k / 512.0 * c.widen_clocks : 0;
  const double row_scales = spec.a_coding.stages_scales()
                                ? scale_slots(spec) * group_strips(spec) * c.row_scale_clocks
                                : 0;
  return (math + widening) * share + row_scales +
         (pieces > 1 && !spec.widens_to_fp8() ? 0 : c.stage_clocks) +
         pieces * (c.piece_clocks + width / 2 * c.add_clocks + piece_scales(spec) * c.scale_clocks);
}

double feed_clocks(const Spec& spec, const CostConstants& c) {
  if (spec.all_by_tma()) return 0;
  double clocks = c.feed_step_clocks;
  for (const Side side : {Side::a, Side::b}) {
    if (spec.by_tma(side)) continue;
    const bool folded = spec.lookup_of(side) == detail::Lookup::folded;
    if (folded && spec.major(side) == detail::Major::mn)
      clocks += sweep_of(spec, side).down * spec.fold_axes * c.position_clocks;
    clocks += vectors_per_lane(spec, side, detail::group_threads) *
              (spec.lookup_of(side) == detail::Lookup::gathered
                   ? c.gather_clocks
                   : c.feed_clocks + (folded ? spec.fold_axes * c.fold_clocks : 0));
  }
  return clocks;
}

/// Each of an SM's four schedulers issues a quarter of the instructions, and keeps the closer to
/// that pace the more waves it has.
void cost_narrow_tile(TileCost& tile, const Spec& spec, const CostConstants& c) {
  const double fragments = spec.tile_m * spec.tile_k / 1024.0, eights = spec.tile_n / 8.0;
  const double strips = group_strips(spec);
  tile.shared = (tile.bytes[0] * 2 + tile.bytes[1] * spec.waves()) / 128;
  tile.lanes = fragments * ((spec.stored(Side::a) == Type::int4 ? 15 : 19) +
                            eights * (spec.lane_order ? 0.25 : 2.5) / strips);
  tile.issue = tile.lanes * c.narrow_lane_weight + fragments * eights * c.narrow_multiply_clocks +
               spec.waves() * c.narrow_turn_clocks +
               scale_entries(spec, Side::a) * c.scale_entry_clocks;
  tile.group = tile.issue * 4 / spec.waves() * c.narrow_wave_weight + c.narrow_stage_clocks;
  tile.feed = feed_clocks(spec, c);
}

void cost_tile(TileCost& tile, const Spec& spec, const CostConstants& c) {
  if (spec.by_waves) return cost_narrow_tile(tile, spec, c);
  const auto [a, b] = tile.bytes;
  const int reads_of_a = spec.promotes ? spec.tile_n / promoted_width(spec) : 1;
  tile.shared = (a * reads_of_a + b * spec.tile_m / 64 + (a + b) * c.shared_write_weight) / 128;
  tile.lanes = lane_clocks(spec, {1, 1}, spec.promotes ? scale_slots(spec) : 0);
  tile.narrow = spec.promotes ? promoted_pieces(spec) * spec.waves() * c.narrow_clocks : 0;
  tile.issue = issue_clocks(spec, tile.lanes, c);
  tile.group = group_clocks(spec, tile.math, tile.lanes, c);
  tile.feed = feed_clocks(spec, c);
}

/// The lines of a K tile that TMA fills with zeros. The fewer tiles an SM takes, the more the
/// worst of them counts, and not the average.
double outside_lines(const Estimate& of, Side side) {
  const bool pads = of.spec.gated(side) || turns_pairs(of.spec);
  if (!of.spec.by_tma(side) || of.spec.ragged(side) || !pads) return 0;
  const double mean = 1 - of.filled(side);
  const double tiles = real(side == Side::a ? of.cut.tiles_m * of.spec.cluster_m
                                            : of.cut.tiles_n * of.spec.cluster_n);
  const double rounds = std::ceil(real(of.cut.tiles) / real(of.cut.slots));
  return (mean + (std::min(mean * tiles, 1.0) - mean) * of.c.worst_tile_weight / rounds) *
         of.tile_bytes(side) / 128;
}

/// A sharer whose box lies wholly outside the matrix loads its rows once more.
double repeat_clocks(const Estimate& of, Side side) {
  const double share =
      real(side == Side::a ? of.cut.rows : of.cut.columns) / of.spec.tile_rows(side);
  if (of.spec.sharers(side) == 1 || share > 0.5 || !trims_edge(of.spec, side)) return 0;
  return share * of.tile_bytes(side) / of.c.sm_bytes_per_clock * of.c.repeat_weight;
}
/// L2 serves a line to its readers one after another.
double queue_clocks(const Estimate& of, Side side) {
  const double lines = of.tile.l2_bytes[static_cast<int>(side)] / of.spec.tile_rows(side) / 128;
  return std::min(of.readers(side), real(of.cut.slots)) * std::sqrt(lines) * of.c.reader_clocks;
}

double step_clocks(const Estimate& of) {
  const double outside =
      (outside_lines(of, Side::a) + outside_lines(of, Side::b)) * of.c.outside_line_clocks;
  const double remote = of.spec.promotes ? (of.spec.suppliers() - 1) * of.c.remote_clocks : 0;
  const double busy = slowest({of.tile.math, of.tile.shared + of.tile.narrow, of.tile.issue,
                               of.tile.group + remote, of.c.loop_clocks});
  const double latency = of.c.load_latency * (of.spreads_stores() ? of.c.deferred_latency : 1) +
                         busy + outside * of.c.outside_latency_weight;
  const double load = (of.tile.load + repeat_clocks(of, Side::a) + repeat_clocks(of, Side::b)) *
                      (of.idle_share() < 0.5 ? 1 + of.c.crowding_extra : 1);
  return slowest({busy, load + outside, of.tile.feed, latency / (of.spec.stages - 1),
                  std::max(queue_clocks(of, Side::a), queue_clocks(of, Side::b))});
}

}  // namespace warpgroup

const FamilyRules warpgroup_rules{warpgroup::propose, warpgroup::cost_tile, warpgroup::step_clocks,
                                  detail::group_block_registers,
                                  [](const Spec& /*spec*/, const Chip& /*chip*/) { return 1; }};

}  // namespace gemmloom
