// One producer lane fills a ring of stages by TMA, and consumer waves multiply them by wgmma.
// The consumers share each tile, or form two teams that take tiles in turn, so that one multiplies
// while the other stores. Three more waves fill in the stages' scales, if they have any.
#pragma once

#include "gemmloom/kernel/block/group_blocks.hpp"
#include "gemmloom/kernel/operand/scales.hpp"
#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct SpecializedPipeline {
  static constexpr int group_threads = 128;
  static constexpr int scale_waves = 3;
  static constexpr int scale_lanes = scale_waves * wave_size(Target::sm_90a);

  /// Registers for each lane. Zero where an even share is enough, and the producer is one wave.
  struct RegisterSplit {
    int producer = 0, consumer = 0;
  };
  static constexpr int teams(const Spec& spec) { return spec.alternate ? 2 : 1; }
  static constexpr int consumer_groups(const Spec& spec) {
    return teams(spec) * spec.tile_threads() / group_threads;
  }
  static constexpr RegisterSplit register_split(const Spec& spec) {
    const int sums = group_block_registers(spec);
    if (consumer_groups(spec) == 2 && sums > 112)
      return sums > 192                            ? RegisterSplit{24, 240}
             : spec.stages_scales() && sums <= 176 ? RegisterSplit{56, 224}
                                                   : RegisterSplit{40, 232};
    if (consumer_groups(spec) == 3 && sums > 72)
      return spec.stages_scales() && spec.promotes ? RegisterSplit{56, 152}
                                                   : RegisterSplit{32, 160};
    return {};
  }

  /// How many K tiles' scales are on their way at once, in the registers that the producers keep.
  static constexpr int scale_depth(const Spec& spec) {
    const int producer = register_split(spec).producer;
    const int for_addresses = 24 + 2 * (scale_passes(spec, Side::a, scale_lanes) +
                                        scale_passes(spec, Side::b, scale_lanes));
    return lesser(((producer > 0 ? producer : 112) - for_addresses) /
                      staged_scale_registers(spec, scale_lanes),
                  8);
  }

  static constexpr Needs needs(const Spec& spec) {
    return {.buffers = spec.stages,
            .teams = teams(spec),
            .other_threads = register_split(spec).producer > 0 || spec.stages_scales()
                                 ? group_threads
                                 : wave_size(spec.target),
            .mbarriers = 2 * spec.stages + 2};
  }
  static constexpr const char* why_not(const Spec& spec) {
    if (spec.stages < 2) return "a ring needs at least 2 stages";
    if (consumer_groups(spec) > 3) return "there can be at most 12 consumer waves";
    const int room = consumer_groups(spec) == 3 ? (spec.promotes ? 128 : 96)
                     : spec.stages_scales()     ? 192
                                                : 208;
    if (spec.sums_per_lane() > (spec.has_addends() ? 176 : 208) ||
        group_block_registers(spec) > room) {
      return "the tile's sums do not fit in registers";
    }
    if (spec.stages_scales() && scale_depth(spec) < 1)
      return "the tile's scales do not fit in registers";
    return nullptr;
  }

  template <class Parts>
  GEMMLOOM_INLINE static void init(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    GEMMLOOM_NO_UNROLL
    for (int slot = 0; slot < spec.stages; ++slot) {
      barriers.full(slot).init(spec.stages_scales() ? 1 + scale_waves : 1);
      barriers.empty(slot).init(spec.waves() * spec.suppliers());
    }
    for (int team = 0; team < teams(spec); ++team) barriers.turn(team).init(spec.waves());
  }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    constexpr RegisterSplit split = register_split(Parts::spec);
    if (parts.team.index == teams(Parts::spec)) {
      if constexpr (split.producer > 0) shrink_registers<split.producer>();
      if (parts.team.wave == 0) {
        if (elect_one()) produce(parts);
      } else if constexpr (Parts::spec.stages_scales()) {
        produce_scales(parts);
      }
    } else {
      if constexpr (split.consumer > 0) grow_registers<split.consumer>();
      consume(parts);
    }
  }

 private:
  template <int Stages>
  struct Barriers {
    Mbarrier first;
    constexpr Mbarrier full(u32 slot) const { return first[slot]; }
    constexpr Mbarrier empty(u32 slot) const { return first[Stages + slot]; }
    constexpr Mbarrier turn(u32 team) const { return first[2 * Stages + team]; }
  };

  template <class Parts>
  GEMMLOOM_INLINE static void produce(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    Ring<spec.stages> ring;
    parts.prefetch();
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        barriers.empty(ring.slot).wait(ring.parity ^ 1);
        tiles.copy(parts.stage(ring.slot), barriers.full(ring.slot));
        ring.advance();
      });
    }
    // Other workgroups' consumers arrive on these barriers, so this one must outlive them.
    if constexpr (spec.suppliers() > 1) {
      GEMMLOOM_NO_UNROLL
      for (int slot = 0; slot < spec.stages; ++slot, ring.advance()) {
        barriers.empty(ring.slot).wait(ring.parity ^ 1);
      }
    }
  }

  template <class Parts>
  GEMMLOOM_INLINE static void produce_scales(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    constexpr int depth = scale_depth(spec);
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    Ring<spec.stages> ring;
    while (const Work work = parts.next()) {
      auto scales = parts.template seek_scales<scale_lanes>(work, parts.team.rank - wave_lanes);
      decltype(scales.fetch()) ahead[depth];
      for_each_k_tile<depth>(work, [&](int phase) {
        // In batches, since a wave that waits for one load waits for the later ones too.
        if (phase == 0) {
          GEMMLOOM_UNROLL
          for (auto& staged : ahead) staged = scales.fetch();
        }
        barriers.empty(ring.slot).wait(ring.parity ^ 1);
        scales.commit(ahead[phase], parts.stage(ring.slot).a);
        wave_sync();  // every lane has written
        if (lane_index() == 0) barriers.full(ring.slot).arrive();
        ring.advance();
      });
    }
  }

  template <class Parts>
  GEMMLOOM_INLINE static void consume(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    Ring<spec.stages> ring;
    Ring<2> whose_turn;
    constexpr bool lags = Parts::Block::lags;
    for (; const Work work = parts.next(); whose_turn.advance()) {
      if constexpr (spec.alternate) {
        if (whose_turn.slot != parts.team.index) {
          ring.skip(work.k_tiles());
          continue;
        }
        // Also keeps a team from running laps ahead, where a stage's parity would mislead it.
        barriers.turn(whose_turn.slot).wait(whose_turn.parity ^ whose_turn.slot ^ 1);
      }
      auto sums = parts.block.start(work);
      const auto edges = parts.fetch_edges(work, sums);
      u32 previous = 0;
      const auto step = [&](bool first) {
        barriers.full(ring.slot).wait(ring.parity);
        parts.block.multiply(sums, parts.stage(ring.slot), first, [&] {
          if (!lags || !first) parts.tell_suppliers(barriers.empty(lags ? previous : ring.slot));
        });
        parts.trickle();
        previous = ring.slot;
        ring.advance();
      };
      constexpr int peeled = Parts::Block::peels_first ? 1 : 0;
      if (peeled > 0 && work.k_tiles() > 0) step(true);
      GEMMLOOM_NO_UNROLL
      for (int k = peeled; k < work.k_tiles(); ++k) step(peeled == 0 && k == 0);
      if constexpr (spec.alternate) {
        wave_sync();  // every lane has seen this turn begin
        if (lane_index() == 0) barriers.turn(whose_turn.slot ^ 1).arrive();
      }
      if (peeled == 0 || work.k_tiles() > 0) parts.block.retire(sums);
      if (lags && work.k_tiles() > 0) parts.tell_suppliers(barriers.empty(previous));
      parts.finish(work, sums, edges);
    }
  }
};

}  // namespace gemmloom::detail
