// The GEMM kernel: joins the parts, and hands them to a pipeline.
#pragma once

#include "gemmloom/kernel/concepts.hpp"
#include "gemmloom/kernel/operand/direct.hpp"
#include "gemmloom/kernel/operand/pair.hpp"
#include "gemmloom/kernel/partitioner/partitioner.hpp"
#include "gemmloom/kernel/partitioner/workspace_sum.hpp"
#include "gemmloom/kernel/resources.hpp"

namespace gemmloom::detail {

/// All that a pipeline sees of the rest of the kernel.
template <Spec S, Needs N>
class Parts {
  static constexpr SharedPlan plan{S, N};
  template <Side Of>
  using Cursor = Choose<S.by_tma(Of), TensorCursor<S, Of>, LaneCursor<S, Of>>;

 public:
  static constexpr Spec spec = S;
  using Block = Choose<S.family().asynchronous, GroupBlockOf<S>, WaveBlock<S, N>>;
  using Fragments = typename Block::Fragments;
  using Slice = typename Block::Slice;
  static constexpr int slices = Block::slices;
  static_assert(WorkSource<Partitioner<S>> && BlockGemm<Block> &&
                SumSink<Epilogue<S>, typename Block::Sums, Edges<S>>);
  static_assert(S.by_tma(Side::a) ? SignallingCursor<Cursor<Side::a>>
                                  : FetchingCursor<Cursor<Side::a>>);

  const Team<S.tile_threads()> team = Team<S.tile_threads()>::of_this_lane();
  const Block block{team.wave};

  GEMMLOOM_INLINE explicit Parts(const ParamsOf<S>& params) : params_(params) {}

  /// The next work, or none. Every lane sees the same sequence.
  GEMMLOOM_INLINE Work next(Site site = Site::here()) { return partitioner_.next(site); }

  /// A cursor over the work's K tiles, for this lane's team.
  GEMMLOOM_INLINE auto seek(const Work& work) const {
    if constexpr (N.copies) forget_earlier_loads();
    if constexpr (S.family().asynchronous) {
      return CursorPair<Cursor<Side::a>, Cursor<Side::b>>{seek_side<Side::a>(work),
                                                          seek_side<Side::b>(work)};
    } else if constexpr (N.direct_b) {
      return Pair<decltype(seek_a(work)), DirectCursor<S>>{seek_a(work),
                                                           {params_, work, block.corner().column}};
    } else {
      return CursorPair<decltype(seek_a(work)), Cursor<Side::b>>{seek_a(work),
                                                                 seek_side<Side::b>(work)};
    }
  }
  /// TMA moves no scales: `Lanes` other lanes do, of which this is number `rank`.
  template <int Lanes>
  GEMMLOOM_INLINE ScaleCursor<S, Lanes> seek_scales(const Work& work, u32 rank) const {
    return {params_, work, rank};
  }

  /// Starts loading what finish() needs of each row and column, for a pipeline with registers to
  /// keep that while it multiplies.
  GEMMLOOM_INLINE Edges<S> fetch_edges(const Work& work, const typename Block::Sums& sums) const {
    return {params_, work, sums};
  }

  /// Joins the sums to the tile's other parts, if it has any, and stores the result.
  GEMMLOOM_INLINE void finish(const Work& work, typename Block::Sums& sums) {
    finish(work, sums, fetch_edges(work, sums));
  }
  GEMMLOOM_INLINE void finish(const Work& work, typename Block::Sums& sums, const Edges<S>& edges) {
    if constexpr (S.input == Type::int8 && !S.promotes && !S.integer_sums) sums.convert_integers();
    bool whole = true;
    if constexpr (S.reduction == Reduction::cluster) {
      whole = cluster_sum()(sums);
    } else if constexpr (S.reduction == Reduction::workspace) {
      whole = sum_in_workspace<S>(params_.partition, place_.rank(S), work, sums);
    }
    reconverge();
    if (whole) epilogue_.store(work, sums, edges);
    reconverge();
  }

  /// Sends a little more of the last result, if the epilogue defers its stores.
  GEMMLOOM_INLINE void trickle() { epilogue_.send_one(); }
  /// Sends all that is left of it. The kernel's end does so too.
  GEMMLOOM_INLINE void flush() { epilogue_.flush(); }

  // The shared memory that the pipeline's Needs asked for.
  GEMMLOOM_INLINE Stage stage(u32 index) const {
    const Shared a = shared_ + index * plan.stage_bytes;
    return {a, a + plan.b_in_stage};
  }
  GEMMLOOM_INLINE Shared scratch() const { return shared_ + plan.scratch; }
  GEMMLOOM_INLINE Mbarrier mbarriers() const {
    return Mbarrier(shared_ + plan.pipeline_mbarriers, S.suppliers() > 1);
  }

  /// Arrives, once for this wave, in each workgroup whose loads may fill this one's stages.
  GEMMLOOM_INLINE void tell_suppliers(Mbarrier barrier, Site site = Site::here()) const {
    // Where lanes read the stage themselves, wgmma's wait does not cover all that is read.
    if constexpr (S.stages_scales() || S.lanes_read_a()) wave_sync(site);
    const int lane = static_cast<int>(lane_index());
    if constexpr (S.suppliers() == 1) {
      if (lane == 0) barrier.arrive(site);
    } else {
      // This workgroup's column of the cluster, then the rest of its row.
      const int along_row = (place_.n + 1 + lane - S.cluster_m) % S.cluster_n;
      const ClusterPlace to = lane < S.cluster_m ? ClusterPlace{lane, place_.n, place_.k}
                                                 : ClusterPlace{place_.m, along_row, place_.k};
      // Of what others write, lanes read only what they hold of a.
      if (lane < S.suppliers()) barrier.arrive_in<S.lanes_read_a()>(to.rank(S), site);
    }
  }

 private:
  template <Spec, class>
  friend struct Gemm;

  /// Fetches the tensor maps while barriers are set up, and the previous kernel ends.
  GEMMLOOM_INLINE void prefetch() const {
    if (params_.a.k == 0) return;  // an empty operand has no map
    if constexpr (S.by_tma(Side::a)) Cursor<Side::a>::prefetch(params_.a);
    if constexpr (S.by_tma(Side::b)) Cursor<Side::b>::prefetch(params_.b);
    if constexpr (S.fusion.gated) prefetch_map(params_.up_map);
    epilogue_.prefetch();
  }

  template <Side Of>
  GEMMLOOM_INLINE Cursor<Of> seek_side(const Work& work) const {
    if constexpr (S.by_tma(Of)) {
      return {operand_of<Of>(params_), up_map(), work, place_};
    } else {
      return {params_, work, team.rank};
    }
  }
  GEMMLOOM_INLINE auto seek_a(const Work& work) const {
    if constexpr (S.stages_scales()) {
      return ScaledCursor<Cursor<Side::a>, ScaleCursor<S, S.tile_threads()>, S>(
          seek_side<Side::a>(work), seek_scales<S.tile_threads()>(work, team.rank));
    } else {
      return seek_side<Side::a>(work);
    }
  }
  GEMMLOOM_INLINE const TensorMap* up_map() const {
    if constexpr (S.fusion.gated) return &params_.up_map;
    return nullptr;
  }
  GEMMLOOM_INLINE ClusterSum<S> cluster_sum() const {
    return {shared_ + (inbox_overlays_stages(S) ? 0 : plan.inbox),
            Mbarrier(shared_ + plan.sum_mbarriers, true), place_};
  }
  GEMMLOOM_INLINE Shared epilogue_buffers() const {
    const u32 wave = (S.alternate ? team.index * S.waves() : 0) + team.wave;
    return shared_ + (plan.epilogue + wave * epilogue_bytes_per_wave(S));
  }
  GEMMLOOM_INLINE static ClusterPlace find_place() {
    if constexpr (S.cluster_size() > 1)
      return ClusterPlace::of(S, cluster_rank() % S.cluster_size());
    return {0, 0, 0};
  }

  const ParamsOf<S>& params_;
  const Shared shared_ = shared_memory();
  const ClusterPlace place_ = find_place();
  Partitioner<S> partitioner_{params_, place_};
  Epilogue<S> epilogue_{params_, epilogue_buffers()};
};

template <Spec S, class P>
struct Gemm {
  static_assert(Pipeline<P>, "a pipeline needs static needs(spec), why_not(spec) and run(parts)");
  static constexpr Needs needs = P::needs(S);
  // The selector has asked all this of a built-in pipeline, but cannot ask a user's.
  static_assert(P::why_not(S) == nullptr, "the pipeline's why_not refuses this configuration");
  static_assert(
      S.family().asynchronous || why_not_registers(S, needs) == nullptr,
      "the pipeline's tiles do not fit in registers: ask for a smaller tile or more waves");
  static_assert(why_not<P>(S) == nullptr, "the other parts cannot give the pipeline what it needs");

  using Params = ParamsOf<S>;
  static constexpr int threads = thread_count(S, needs);
  static constexpr int shared_bytes = SharedPlan(S, needs).bytes;

  GEMMLOOM_INLINE static void run(const Params& params) {
    Parts<needs.applied_to(S), needs> parts(params);
    if constexpr (S.family().tma) {
      if (thread_index() == threads - needs.other_threads) parts.prefetch();  // TMA's lane
    }
    if constexpr (needs.mbarriers > 0) {
      if (thread_index() == 0) {
        P::init(parts);
        if constexpr (S.reduction == Reduction::cluster) parts.cluster_sum().init();
      }
      if constexpr (S.cluster_size() > 1) {
        cluster_sync();
      } else {
        block_sync();
      }
    }
    P::run(parts);
    if constexpr (S.ragged(S.users_a())) {
      // Only those that multiply are sure to have waited for the previous kernel.
      constexpr u32 lanes = threads - needs.other_threads;
      if (thread_index() < lanes) OtherRows<S.grouping, lanes>::clear(params.groups);
    }
    parts.epilogue_.drain();
  }
};

}  // namespace gemmloom::detail
