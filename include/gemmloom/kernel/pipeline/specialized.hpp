// One producer wave fills a ring of stages by TMA, and consumer waves multiply them by wgmma.
// The consumers share each tile, or form two teams that take tiles in turn, so that one multiplies
// while the other stores. More producers load what TMA cannot: scales, and sides that are
// gathered or folded.
#pragma once

#include "gemmloom/kernel/arch/tma.hpp"
#include "gemmloom/kernel/pipeline/common.hpp"
#include "gemmloom/kernel/pipeline/specialized_registers.hpp"

namespace gemmloom::detail {

/// Warpgroups that share a tile end it one after another, so that one stores while the next still
/// multiplies. Each leaves this many K tiles until the one before it has started its last.
constexpr int staggered_k_tiles(const Spec& spec) {
  const bool busy_alone = spec.sums_per_lane() >= 64 && !spec.promotes && !spec.lanes_read_a();
  const int followers = spec.waves() / Wgmma::waves - 1;
  if (!busy_alone || followers == 0 || spec.reduction == Reduction::cluster) return 0;
  return (spec.stages - 1) / followers;
}

struct SpecializedPipeline {
  static constexpr int teams(const Spec& spec) { return spec.alternate ? 2 : 1; }

  static constexpr Needs needs(const Spec& spec) {
    return {.buffers = spec.stages,
            .teams = teams(spec),
            .other_threads = register_split(spec).producer > 0 || loading_waves(spec) > 0
                                 ? group_threads
                                 : wave_size(spec.target),
            .mbarriers = 2 * spec.stages + 2};
  }
  static constexpr const char* why_not(const Spec& spec) {
    if (spec.stages < 2) return "a ring needs at least 2 stages";
    if (consumer_groups(spec) > 3) return "there can be at most 12 consumer waves";
    return why_not_register_split(spec);
  }

  template <class Parts>
  GEMMLOOM_INLINE static void init(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    // In a loop, ptxas fences each turn.
    GEMMLOOM_UNROLL
    for (int slot = 0; slot < spec.stages; ++slot) {
      barriers.full(slot).init(fillers(spec));
      barriers.empty(slot).init(emptiers(spec));
    }
    for (int group = 0; group < 2; ++group) barriers.turn(group).init(Wgmma::waves);
  }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    constexpr RegisterSplit split = register_split(Parts::spec);
    if (parts.team.index == teams(Parts::spec)) {
      if constexpr (split.producer > 0) shrink_registers<split.producer>();
      if constexpr (!Parts::spec.all_by_tma()) {
        produce_by_lanes(parts);
      } else if (parts.team.wave == 0) {
        produce(parts);
      } else if constexpr (Parts::spec.stages_scales()) {
        produce_by_lanes(parts);
      }
    } else {
      if constexpr (split.consumer > 0) grow_registers<split.consumer>();
      consume(parts);
    }
  }

 private:
  /// The arrivals that fill a stage: TMA's, each copying lane's, and each converting lane's.
  static constexpr int fillers(const Spec& spec) {
    return (spec.by_tma(Side::a) || spec.by_tma(Side::b) ? 1 : 0) +
           (spec.all_by_tma() && !copies_scales(spec) ? 0 : loading_lanes(spec)) +
           (converts_scales(spec) ? loading_lanes(spec) : 0);
  }
  /// Where lanes read scales that other lanes wrote, each arrives for itself: compute-sanitizer
  /// does not let one lane speak for its wave.
  static constexpr int emptiers(const Spec& spec) {
    if (!spec.stages_scales()) return spec.waves() * spec.suppliers();
    return spec.tile_threads() + (spec.suppliers() > 1 ? spec.waves() * spec.suppliers() : 0);
  }
  template <class Parts>
  GEMMLOOM_INLINE static void release(const Parts& parts, Mbarrier empty) {
    if constexpr (Parts::spec.stages_scales()) empty.arrive();
    if constexpr (!Parts::spec.stages_scales() || Parts::spec.suppliers() > 1)
      parts.tell_suppliers(empty);
  }

  template <int Stages>
  struct Barriers {
    Mbarrier first;
    constexpr Mbarrier full(u32 slot) const { return first[slot]; }
    constexpr Mbarrier empty(u32 slot) const { return first[Stages + slot]; }
    constexpr Mbarrier turn(u32 group) const { return first[2 * Stages + group]; }
  };

  /// The whole wave walks, which keeps what TMA needs in uniform registers.
  template <class Parts>
  GEMMLOOM_INLINE static void produce(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    Ring<spec.stages> ring;
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        barriers.empty(ring.slot).wait(ring.parity ^ 1);
        tiles.copy(parts.stage(ring.slot), barriers.full(ring.slot));
        ring.advance();
      });
    }
    outlive_cluster<spec>(barriers, ring);
  }

  /// Other workgroups' consumers arrive on these barriers, so this one must outlive them.
  template <Spec S>
  GEMMLOOM_INLINE static void outlive_cluster(Barriers<S.stages> barriers, Ring<S.stages> ring) {
    if constexpr (S.suppliers() > 1) {
      GEMMLOOM_NO_UNROLL
      for (int slot = 0; slot < S.stages; ++slot, ring.advance()) {
        barriers.empty(ring.slot).wait(ring.parity ^ 1);
      }
    }
  }

  /// Where these lanes copy a side, one of them drives TMA as well.
  template <class Parts>
  GEMMLOOM_INLINE static void produce_by_lanes(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    constexpr bool copies = !spec.all_by_tma();
    constexpr int depth = scale_depth(spec);
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    Ring<spec.stages> ring;
    while (const Work work = parts.next()) {
      [[maybe_unused]] auto tiles = parts.seek(work);
      auto scales = parts.template seek_scales<loading_lanes(spec)>(
          work, parts.team.rank - (copies ? 0 : wave_lanes));
      decltype(scales.fetch()) ahead[depth];
      for_each_k_tile<depth>(work, [&](int phase) {
        // In batches, since a wave that waits for one load waits for the later ones too.
        if (converts_scales(spec) && phase == 0) {
          GEMMLOOM_UNROLL
          for (auto& staged : ahead) staged = scales.fetch();
        }
        const Stage stage = parts.stage(ring.slot);
        barriers.empty(ring.slot).wait(ring.parity ^ 1);
        if constexpr (copies) {
          if (parts.team.wave == 0) tiles.copy(stage, barriers.full(ring.slot));
          tiles.copy_by_lanes(stage);
        }
        if constexpr (copies_scales(Parts::spec)) scales.copy(stage.a);
        if constexpr (copies || copies_scales(Parts::spec))
          barriers.full(ring.slot).arrive_after_copies();
        if constexpr (converts_scales(Parts::spec)) {
          scales.commit(ahead[phase], stage.a);
          barriers.full(ring.slot).arrive();
        }
        ring.advance();
      });
    }
    if constexpr (copies || copies_scales(spec)) {
      commit_copies();
      wait_for_copies<0>();  // a lane outlives its copies
    }
    if (copies && parts.team.rank == 0) outlive_cluster<spec>(barriers, ring);
  }

  /// The order in which warpgroups end their tiles: see staggered_k_tiles().
  template <Spec S>
  struct Stagger {
    static constexpr int k_tiles = staggered_k_tiles(S);
    Barriers<S.stages> barriers;
    u32 group;
    u32 parity = 0;

    /// In shorter work, the first group could get two turns ahead.
    GEMMLOOM_INLINE static bool suits(const Work& work) {
      return k_tiles > 0 && work.k_tiles() >= S.stages;
    }
    /// The K tile before which this group calls wait(), or -1.
    GEMMLOOM_INLINE int pause(const Work& work) const {
      return suits(work) && group > 0 ? work.k_tiles() - k_tiles : -1;
    }
    GEMMLOOM_INLINE void wait() const { barriers.turn(group - 1).wait(parity); }
    GEMMLOOM_INLINE void pass_on(const Work& work) {
      if (!suits(work)) return;
      if (group + 1 < consumer_groups(S) && lane_index() == 0) barriers.turn(group).arrive();
      parity ^= 1;
    }
  };

  template <class Parts>
  GEMMLOOM_INLINE static void consume(Parts& parts) {
    constexpr Spec spec = Parts::spec;
    const Barriers<spec.stages> barriers{parts.mbarriers()};
    Ring<spec.stages> ring;
    Ring<2> whose_turn;
    Stagger<spec> stagger{barriers, parts.team.wave / Wgmma::waves};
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
        if constexpr (!Parts::spec.all_by_tma() && !Parts::spec.by_waves)
          fence_async_proxy();  // lanes wrote what wgmma reads
        parts.block.multiply(sums, parts.stage(ring.slot), first, [&] {
          if (!lags || !first) release(parts, barriers.empty(lags ? previous : ring.slot));
        });
        parts.trickle();
        previous = ring.slot;
        ring.advance();
      };
      constexpr int peeled = Parts::Block::peels_first ? 1 : 0;
      if (peeled > 0 && work.k_tiles() > 0) step(true);
      const int pause = stagger.pause(work);
      GEMMLOOM_NO_UNROLL
      for (int k = peeled; k < work.k_tiles(); ++k) {
        if (stagger.k_tiles > 0 && k == pause) stagger.wait();
        step(peeled == 0 && k == 0);
      }
      stagger.pass_on(work);
      if constexpr (spec.alternate) {
        wave_sync();  // every lane has seen this turn begin
        if (lane_index() == 0) barriers.turn(whose_turn.slot ^ 1).arrive();
      }
      if (peeled == 0 || work.k_tiles() > 0) parts.block.retire(sums);
      if (lags && work.k_tiles() > 0) release(parts, barriers.empty(previous));
      parts.finish(work, sums, edges);
    }
    parts.flush();  // ptxas may spill what is still needed where the roles join
  }
};

}  // namespace gemmloom::detail
