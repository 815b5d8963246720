#include "select/tile_cost.hpp"

#include "select/partition.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

using detail::Instruction;
using detail::Side;
using detail::Spec;
using detail::Type;

double math_clocks(const Chip& chip, const Spec& spec) {
  const bool hopper = chip.target == detail::Target::sm_90a;
  double rate = chip.flops_per_clock_on(spec.input, spec.multiplied(Side::b));
  if (hopper && !by_wgmma(spec) && spec.input != Type::f32 && spec.input != Type::f64) rate *= 0.62;
  if (spec.instruction == Instruction::mfma)
    rate *= real(spec.mma_k) / amd_depths(spec.target, spec.input, spec.mma_rows).most;
  return 2.0 * spec.tile_m * spec.tile_n * spec.tile_k / rate;
}

double shared_clocks(const Spec& spec, double a, double b, const CostConstants& c) {
  if (!by_wgmma(spec)) return (a * (spec.waves_n + 1) + b * (spec.waves_m + 1)) / 128;
  const int reads_of_a = spec.promotes ? spec.tile_n / promoted_width(spec) : 1;
  return (a * reads_of_a + b * spec.tile_m / 64 + (a + b) * c.shared_write_weight) / 128;
}

/// By a count of instructions.
double lane_clocks(const Spec& spec) {
  constexpr double lanes_per_clock = 128;
  double operations = 0;
  for (const Side side : {Side::a, Side::b}) {
    if (!spec.decodes(side)) continue;
    const int readers = by_wgmma(spec) ? 1 : side == Side::a ? spec.waves_n : spec.waves_m;
    const double per_code =
        (spec.stored(side) == Type::int4 ? 2.5 : 3.25) + (spec.lane_order ? 0 : 1);
    operations += per_code * readers * spec.tile_rows(side) * spec.tile_k;
  }
  if (spec.promotes) {
    const int runs = by_wgmma(spec) ? scale_slots(spec) : k_slices(spec);
    operations += (scales_each_column(spec) ? 2.5 : 1) * runs * spec.tile_m * spec.tile_n;
  }
  return operations / lanes_per_clock;
}

/// The scales that a lane reads or multiplies for each promoted piece.
double piece_scales(const Spec& spec) {
  return spec.promotes ? promoted_scales(spec) * (scales_each_column(spec) ? 3 : 1) : 0;
}

double issue_clocks(const Spec& spec, double lanes, const CostConstants& c) {
  const int batches = spec.decodes(Side::a) ? spec.tile_k / decoded_chunk(spec)
                      : spec.promotes       ? promoted_pieces(spec)
                                            : 0;
  return lanes * c.lane_weight +
         batches * spec.waves() / 4.0 *
             (c.batch_clocks + piece_scales(spec) * c.scale_read_clocks) +
         (scale_entries(spec, Side::a) + scale_entries(spec, Side::b)) * c.scale_entry_clocks;
}

double group_clocks(const Spec& spec, double math, double lanes, const CostConstants& c) {
  const double share = 4.0 / spec.waves();
  if (spec.decodes(Side::a)) {
    return (math * c.decode_overlap + lanes * c.decode_clocks) * share +
           real(spec.tile_k / decoded_chunk(spec)) * c.chunk_clocks;
  }
  if (!spec.promotes) return 0;
  const double width = promoted_width(spec);
  const int pieces = promoted_pieces(spec);
  return math * share + (pieces > 1 ? 0 : c.stage_clocks) +
         pieces * (c.piece_clocks + width / 2 * c.add_clocks + piece_scales(spec) * c.scale_clocks);
}

double feed_clocks(const Spec& spec, const CostConstants& c) {
  if (spec.all_by_tma()) return 0;
  double clocks = c.feed_step_clocks;
  for (const Side side : {Side::a, Side::b}) {
    if (spec.by_tma(side)) continue;
    const bool folded = spec.lookup_of(side) == detail::Lookup::folded;
    const int axes =
        spec.fold_axes * (spec.major(side) == detail::Major::mn || spec.fold_divides ? 3 : 1);
    clocks += vectors_per_lane(spec, side, detail::group_threads) *
              (c.feed_clocks + (folded ? axes * c.fold_clocks : 0));
  }
  return clocks;
}

}  // namespace

OperandCost::OperandCost(const Problem& problem, const Chip& chip, const Spec& spec,
                         const CostConstants& constants) {
  const Matrix d = problem.matrix_d().by_lines();
  d_pitch = d.rows > 1 ? d.layout.row_stride * d.element_bytes : 0;
  for (const Side side : {Side::a, Side::b}) {
    const Matrix operand = kernel_operand(problem, spec.swap, side);
    const Matrix lines = operand.by_lines();
    const std::int64_t pitch = lines.layout.row_stride * lines.element_bytes;
    straddles[static_cast<int>(side)] =
        lines.rows > 1 && pitch > 128 && pitch % 16 == 0 && pitch % 128 != 0;
    rows[static_cast<int>(side)] = real(operand.rows);
    if (!needs_copy(problem, spec, side)) continue;
    const double line = real(operand.columns) * operand.element_bytes +
                        real(problem.k) * bits_of(spec.stored(side)) / 8;
    copies_us += constants.launch_us +
                 real(operand.rows) * line * real(operand.batch) / chip.memory_bytes_per_us;
  }
}

TileCost::TileCost(const Chip& chip, const Spec& spec, const OperandCost& operands,
                   const CostConstants& constants)
    : copies_us(operands.copies_us), math(math_clocks(chip, spec)), lanes(lane_clocks(spec)) {
  double moved = 0;
  for (const Side side : {Side::a, Side::b}) {
    const detail::TileLayout tile = operand_tile(spec, side);
    const auto at = static_cast<std::size_t>(side);
    const double straddles = operands.straddles[at] ? 1 : 0;
    bytes[at] = tile.bytes();
    l2_bytes[at] = bytes[at] * (1 + straddles * constants.straddling_l2_extra);
    const bool trimmed = trims_edge(spec, side) && spec.grouping == detail::Grouping::none;
    const double inside = trimmed ? std::min(operands.rows[at] / tile.lines, 1.0) : 1;
    rows += spec.tile_rows(side) * inside;
    // TMA moves a line in a clock or two, however short it is.
    moved += bytes[at] * inside * (by_wgmma(spec) ? 128.0 / tile.width() : 1) *
             (1 + straddles * constants.straddling_extra);
  }
  const int line = spec.stores_transposed() ? spec.tile_m : spec.tile_n;
  splits_sectors = operands.d_pitch % 32 != 0 || line * bytes_of(spec.output) % 32 != 0;
  load = moved / constants.sm_bytes_per_clock;
  shared = shared_clocks(spec, bytes[0], bytes[1], constants);
  if (!by_wgmma(spec)) return;
  narrow = spec.promotes ? promoted_pieces(spec) * spec.waves() * constants.narrow_clocks : 0;
  issue = issue_clocks(spec, lanes, constants);
  group = group_clocks(spec, math, lanes, constants);
  feed = feed_clocks(spec, constants);
}

}  // namespace gemmloom
