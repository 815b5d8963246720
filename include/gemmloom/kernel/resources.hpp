// What a kernel takes of the chip, and whether its parts can work together. The host asks these
// same functions, so no size or rule has two definitions.
#pragma once

#include "gemmloom/kernel/block/group_blocks.hpp"
#include "gemmloom/kernel/block/wave_block.hpp"
#include "gemmloom/kernel/epilogue/epilogue.hpp"
#include "gemmloom/kernel/operand/dense.hpp"
#include "gemmloom/kernel/operand/scales.hpp"
#include "gemmloom/kernel/operand/tensor.hpp"
#include "gemmloom/kernel/partitioner/cluster_sum.hpp"

namespace gemmloom::detail {

/// Offsets in shared memory. The stages come first.
struct SharedPlan {
  int b_in_stage, stage_bytes;
  int epilogue, inbox, scratch, pipeline_mbarriers, sum_mbarriers;
  int bytes;

  constexpr SharedPlan(const Spec& spec, const Needs& needs)
      : b_in_stage(a_and_scales_bytes(needs.applied_to(spec))),
        stage_bytes(b_in_stage + (needs.direct_b ? 0 : operand_tile(spec, Side::b).padded_bytes())),
        epilogue(greater(needs.buffers * stage_bytes,
                         inbox_overlays_stages(spec) ? inbox_bytes(spec) : 0)),
        inbox(epilogue + (spec.alternate ? 2 : 1) * spec.waves() * epilogue_bytes_per_wave(spec)),
        scratch(inbox + (inbox_overlays_stages(spec) ? 0 : inbox_bytes(spec))),
        pipeline_mbarriers(scratch + round_up(needs.scratch_bytes, vector_bytes)),
        sum_mbarriers(pipeline_mbarriers + needs.mbarriers * Mbarrier::bytes),
        bytes(sum_mbarriers + cluster_sum_mbarriers(spec) * Mbarrier::bytes) {}
};

constexpr int thread_count(const Spec& spec, const Needs& needs) {
  return needs.teams * spec.tile_threads() + needs.other_threads;
}

constexpr int held_layers(const Spec& spec, const Needs& needs) {
  return greater(needs.fragment_tiles * k_layers(spec) + needs.held_slices * needs.slice_depth,
                 burst_layers(spec));
}

/// The registers that a lane's tiles take, where its waves read their own fragments.
constexpr int tile_registers(const Spec& spec, const Needs& needs) {
  const int layer = layer_bytes(spec, Side::a) + layer_bytes(spec, Side::b);
  const int staged = vectors_per_lane(spec, Side::a) * vector_bytes +
                     (needs.direct_b ? 2 * k_layers(spec) * layer_bytes(spec, Side::b)
                                     : vectors_per_lane(spec, Side::b) * vector_bytes);
  const int scales = (needs.staged_tiles + 1) * staged_scale_registers(spec, spec.tile_threads()) +
                     greater(needs.fragment_tiles, 1) * (lane_scale_registers(spec, Side::a) +
                                                         lane_scale_registers(spec, Side::b));
  // ptxas issues about half of a promoted K tile's multiplies before it adds the first.
  const int in_flight = spec.instruction == Instruction::mma ? greater(k_layers(spec) / 2, 1) : 1;
  const int parts = spec.promotes && !is_amd(spec.target) ? in_flight * spec.sums_per_lane() : 0;
  const int lookup = lookup_registers(spec, spec.users_a());
  return scales + parts + lookup +
         (spec.sums_per_lane() * spec.sum_bytes() + needs.staged_tiles * staged +
          held_layers(spec, needs) * layer) /
             4;
}

constexpr int available_registers(const Spec& spec, const Needs& needs) {
  return lesser(register_file(spec.target) / thread_count(spec, needs),
                most_registers(spec.target));
}

constexpr const char* why_not_registers(const Spec& spec, const Needs& needs) {
  const int for_addresses = spec.input == Type::f64 ? 64 : 40;  // f64 registers come in pairs
  const int wanted = tile_registers(spec, needs) + for_addresses;
  // CDNA's second 256 registers hold sums only.
  const int sums = spec.sums_per_lane() * spec.sum_bytes() / 4;
  return wanted > available_registers(spec, needs) || sums > most_registers(spec.target) / 2 ||
                 wanted - sums > 256
             ? "the sums, fragments and prefetched tiles do not fit in registers"
             : nullptr;
}

constexpr const char* why_not_gate(const Spec& spec) {
  if (!spec.fusion.gated) return nullptr;
  const bool columns_of_8 = spec.family().asynchronous && !spec.swap;
  const int step = columns_of_8 ? 8 : spec.mma_rows * spec.family().waves;
  return gate_run(spec) % step == 0 && gate_run(spec) > 0
             ? nullptr
             : "a gate needs each wave to hold whole fragments of both halves of B";
}

/// Null if the kernel can be built, shared memory aside: that limit is the chip's.
template <class Pipeline>
constexpr const char* why_not(const Spec& spec) {
  const bool grouped = spec.family().asynchronous;
  if (grouped != (spec.pipeline == PipelineKind::specialized)) {
    return "the specialized pipeline, and no other, runs on wgmma";
  }
  if (!grouped && (spec.alternate || spec.cluster_k > 1)) {
    return "only the specialized pipeline has alternating consumers or cluster_k";
  }
  if (spec.alternate && spec.cluster_k > 1)
    return "alternating consumers cannot split K in a cluster";
  if (spec.cluster_size() > 8) return "a cluster has at most 8 workgroups";
  if (const char* reason = grouped ? why_not_group_blocks(spec) : why_not_wave_block(spec))
    return reason;
  if (const char* reason = why_not_gate(spec)) return reason;
  if (const char* reason = why_not_scale_cursor(spec)) return reason;
  if (const char* reason = Pipeline::why_not(spec)) return reason;
  const Needs needs = Pipeline::needs(spec);
  if (!grouped && (needs.slice_depth < 1 || k_layers(spec) % needs.slice_depth != 0))
    return "a K tile must be a whole number of slices";
  if (spec.preshuffled && (!needs.direct_b || lanes_share_elements(spec))) {
    return "only direct_b, on mma.sync, MFMA or gfx12's WMMA, reads a preshuffled B";
  }
  if (thread_count(spec, needs) > 512) return "a workgroup has at most 512 threads";
  if (spec.grouping == Grouping::blocks && depth_block % spec.tile_k != 0)
    return "groups of codes along K need a K tile that divides 128";
  if (needs.direct_b && spec.lookup_of(Side::b) != Lookup::strided)
    return "direct_b cannot swap a gathered or folded A";
  if (spec.listed && (spec.cluster_size() > 1 || spec.reduction != Reduction::none))
    return "a list takes no cluster and no split";
  constexpr Side sides[] = {Side::a, Side::b};
  for (const Side side : sides) {
    const auto why_not_cursor = spec.by_tma(side) ? why_not_tensor_cursor : why_not_lane_cursor;
    if (const char* reason = why_not_cursor(spec, side)) return reason;
    if (const char* reason = needs.copies ? why_not_lane_copies(spec, side) : nullptr)
      return reason;
  }
  if (const char* reason = grouped ? nullptr : why_not_registers(spec, needs)) return reason;
  return why_not_epilogue(spec);
}

}  // namespace gemmloom::detail
