// How the specialized pipeline shares an SM's registers between its producers and its consumers.
#pragma once

#include "gemmloom/kernel/block/group_blocks.hpp"
#include "gemmloom/kernel/operand/dense.hpp"
#include "gemmloom/kernel/operand/scales.hpp"

namespace gemmloom::detail {

constexpr int consumer_groups(const Spec& spec) {
  return (spec.alternate ? 2 : 1) * spec.tile_threads() / group_threads;
}

/// The producers that load by lanes: all of them if they copy a side, or else, for scales, all but
/// the wave that drives TMA.
constexpr int loading_waves(const Spec& spec) {
  return !spec.all_by_tma() ? 4 : spec.stages_scales() ? 3 : 0;
}
constexpr int loading_lanes(const Spec& spec) {
  return loading_waves(spec) * wave_size(Target::sm_90a);
}

constexpr bool converts_scales(const Spec& spec) {
  return spec.stages_scales() && !copies_scales(spec);
}

/// Registers for each lane. Zero where an even share is enough.
struct RegisterSplit {
  int producer = 0, consumer = 0;
};

constexpr int even_share(const Spec& spec) {
  return lesser(512 / (consumer_groups(spec) + 1) / 8 * 8, 248);
}

constexpr RegisterSplit register_split(const Spec& spec) {
  const int groups = consumer_groups(spec);
  const int sums =
      group_block_registers(spec) + (groups == 2 && spec.fusion.whole_inputs > 1 ? 24 : 0);
  const bool deep_codes = spec.decodes(Side::a) && spec.tile_k > 128;  // have more addresses
  const int with_even_share = groups == 3                               ? (deep_codes ? 64 : 72)
                              : spec.has_addends() && spec.all_by_tma() ? 88
                                                                        : 112;
  if (groups == 1 || sums <= with_even_share) return {};
  int consumer = 0;
  if (!spec.all_by_tma()) {
    consumer = lesser(round_up(sums + 56, 8), groups == 2 ? 224 : 152);
  } else if (groups == 2) {
    consumer = sums > 192 ? 240 : spec.stages_scales() && sums <= 176 ? 224 : 232;
  } else {
    consumer = spec.stages_scales() && spec.promotes ? 152 : 160;
  }
  return {even_share(spec) * (groups + 1) - consumer * groups, consumer};
}

/// What a loading lane has left for scales on their way.
constexpr int spare_loading_registers(const Spec& spec) {
  const int lanes = loading_lanes(spec);
  const int producer = register_split(spec).producer;
  int spare = (producer > 0 ? producer : spec.all_by_tma() ? 112 : even_share(spec)) - 24;
  constexpr Side sides[] = {Side::a, Side::b};
  for (const Side side : sides) {
    spare -= 2 * scale_passes(spec, side, lanes);
    if (!spec.by_tma(side)) spare -= 12 + lookup_registers(spec, side);
  }
  return spare - (spec.all_by_tma() || spec.grouping == Grouping::none ? 0 : 4);
}

/// How many K tiles' scales are loaded in one batch.
constexpr int scale_depth(const Spec& spec) {
  if (!converts_scales(spec)) return 1;
  return lesser(spare_loading_registers(spec) / staged_scale_registers(spec, loading_lanes(spec)),
                spec.all_by_tma() ? 8 : 4);
}

/// What the epilogue leaves a lane.
constexpr int most_sums(const Spec& spec) {
  const int inputs = spec.fusion.whole_inputs;
  if (inputs > 1 && (spec.promotes || spec.fusion.outputs > 1)) return 96;
  if (inputs > 0 || (spec.reads_c && spec.has_residual)) return 128;
  return spec.has_addends() ? 176 : 208;
}

constexpr const char* why_not_register_split(const Spec& spec) {
  const int room = consumer_groups(spec) == 3 ? (spec.promotes ? 128 : 96)
                   : loading_waves(spec) > 0  ? 192
                                              : 208;
  if (spec.sums_per_lane() > most_sums(spec) || group_block_registers(spec) > room)
    return "the tile's sums do not fit in registers";
  // The largest tiles leave too few to follow a dealt run of K as well.
  const bool full = register_split(spec).producer == 24 ||
                    (spec.promotes && spec.stages_scales() && spec.sums_per_lane() >= 128);
  if (full && spec.reduction == Reduction::workspace)
    return "this tile leaves no registers for reduction=workspace";
  if ((!spec.all_by_tma() || copies_scales(spec)) && spare_loading_registers(spec) < 0)
    return "the addresses of the tile's lines do not fit in registers";
  return scale_depth(spec) < 1 ? "the tile's scales do not fit in registers" : nullptr;
}

}  // namespace gemmloom::detail
