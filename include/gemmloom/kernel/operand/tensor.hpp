// An operand's K tiles on their way to shared memory, by TMA.
#pragma once

#include "gemmloom/kernel/arch/tma.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// Each workgroup that shares a tile loads an equal run of its lines, for all of them.
constexpr int supplied_lines(const Spec& spec, Side side) {
  return operand_tile(spec, side).lines / (turns_pairs(spec) ? 2 : spec.sharers(side));
}
/// A box lies within one of a gate's runs.
constexpr int box_lines(const Spec& spec, Side side) {
  const int lines = supplied_lines(spec, side);
  return spec.gated(side) ? common_divisor(lines, gate_run(spec)) : lines;
}

/// TMA is slower to fill a line with zeros than to load one, and an edge tile would hold up its
/// whole wave. So where this holds, a box that passes the last row gives way to a shorter one. The
/// rest of its lines are stale, and reach only sums that are never stored.
constexpr bool trims_edge(const Spec& spec, Side side) {
  return spec.by_tma(side) && spec.major(side) == Major::k && !spec.ragged(side) &&
         !spec.gated(side) && !turns_pairs(spec);
}

constexpr const char* why_not_tensor_cursor(const Spec& spec, Side side) {
  if (operand_tile(spec, side).lines % (8 * spec.sharers(side)) != 0) {
    return "a shared tile must split into runs of a multiple of 8 lines";
  }
  return box_lines(spec, side) > 256 ? "TMA loads at most 256 lines at once" : nullptr;
}

/// Walks the K tiles of some work with TMA. One lane copies.
template <Spec S, Side Of>
class TensorCursor {
  static constexpr TileLayout layout = operand_tile(S, Of);
  /// The side whose sharers this one has, when it is shared.
  static constexpr Side like = turns_pairs(S) ? S.users_b() : Of;
  static constexpr int slabs = layout.slabs();
  static constexpr int width = layout.width();
  static constexpr int slab_bytes = layout.slab_bytes();
  static constexpr int supplied = supplied_lines(S, Of);
  static constexpr bool trims = trims_edge(S, Of);
  /// The map's matrix i then starts at line i.
  static constexpr bool by_depth = S.grouping == Grouping::depth;

 public:
  static constexpr bool signals = true;

  /// `up_map` is a gated side's second half.
  GEMMLOOM_INLINE TensorCursor(const OperandParams& operand, const TensorMap* up_map,
                               const Work& work, ClusterPlace place)
      : operand_(operand),
        up_map_(up_map),
        first_line_((like == Side::a ? place.n : place.m) * supplied),
        row_(work.first_row(S, Of)),
        k_(work.k_begin * S.stored_k(Of) - work.lead(S)),
        group_(by_depth                         ? work.group_begin
               : operand.view.batch_stride == 0 ? 0
                                                : work.group),
        shared_(turns_pairs(S) ? (Of == like) != work.turned : S.sharers(Of) > 1) {
    GEMMLOOM_UNROLL
    for (int sharer = 0; sharer < S.sharers(like); ++sharer) {
      (like == Side::a ? place.n : place.m) = sharer;
      ranks_ |= 1U << place.rank(S);
    }
    if constexpr (trims) {
      GEMMLOOM_UNROLL
      for (int end = supplied; end <= layout.lines; end += supplied)
        short_boxes_ += row_ + end > operand.rows ? 1 : 0;
      // A box that lies wholly outside loads the edge too, so that each sharer supplies something.
      if (at_edge()) row_ = operand.rows - operand.edge_rows - first_line_;
    }
  }

  GEMMLOOM_INLINE static void prefetch(const OperandParams& operand) {
    prefetch_map(operand.map);
    if (trims && operand.edge_rows > 0) prefetch_map(operand.edge_map);
  }

  /// The bytes that this workgroup will receive for the next K tile.
  GEMMLOOM_INLINE int expect(Shared tile, Mbarrier landed, Site site = Site::here()) const {
    const int missing = supplied - operand_.edge_rows;
    for (int box = 0; box < short_boxes_ * slabs; ++box) {
      const int end = box % slabs * layout.lines + layout.lines - box / slabs * supplied;
      tensor_skip(tile + (end - missing) * width, missing * width, landed, site);
    }
    return layout.bytes() - short_boxes_ * missing * (slabs * width);
  }

  GEMMLOOM_INLINE void copy(Shared tile, Mbarrier landed, Site site = Site::here()) const {
    if (shared_) {
      load_lines<true>(tile, first_line_, landed, site);
    } else if constexpr (turns_pairs(S)) {
      // Unrolled, each half's row would hold one of the producer's few registers.
      GEMMLOOM_NO_UNROLL
      for (int first = 0; first < layout.lines; first += supplied)
        load_lines<false>(tile, first, landed, site);
    } else {
      load_lines<false>(tile, 0, landed, site);
    }
  }
  GEMMLOOM_INLINE void advance() { k_ += S.stored_k(Of); }

 private:
  GEMMLOOM_INLINE bool at_edge() const {
    return trims && first_line_ + short_boxes_ * supplied >= layout.lines;
  }
  GEMMLOOM_INLINE const TensorMap& map() const {
    return at_edge() ? operand_.edge_map : operand_.map;
  }
  template <bool Multicast>
  GEMMLOOM_INLINE void load_lines(Shared tile, int first, Mbarrier landed, Site site) const {
    if constexpr (S.major(Of) == Major::k) {
      GEMMLOOM_UNROLL
      for (int slab = 0; slab < slabs; ++slab)
        load_slab<Multicast>(tile, slab, first, landed, site);
    } else {
      // Unrolled, each slab's corner would hold a register too.
      GEMMLOOM_NO_UNROLL
      for (int slab = 0; slab < slabs; ++slab)
        load_slab<Multicast>(tile, slab, first, landed, site);
    }
  }
  template <bool Multicast>
  GEMMLOOM_INLINE void load_slab(Shared tile, int slab, int first, Mbarrier landed,
                                 Site site) const {
    GEMMLOOM_UNROLL
    for (int box = 0; box < supplied; box += box_lines(S, Of)) {
      const HalfRow from = HalfRow::of(S, Of, first + box);
      tensor_load<Multicast>(tile + (slab * slab_bytes + (first + box) * width),
                             from.half == 0 ? map() : *up_map_, corner(slab, from.row), landed,
                             ranks_, operand_.read_once, site);
    }
  }
  GEMMLOOM_INLINE TensorPoint corner(int slab, int line) const {
    const int along = slab * width / bytes_of(S.stored(Of));
    if constexpr (S.major(Of) == Major::k) return {k_ + along, row_ + line, group_};
    // Any rows load faster than zeros do.
    return {row_ + along < operand_.rows ? row_ + along : 0, k_ + line, group_};
  }

  const OperandParams& operand_;
  const TensorMap* up_map_;
  int first_line_, row_, k_, group_;
  int short_boxes_ = 0;  // of all the sharers'
  bool shared_;
  u32 ranks_ = 0;
};

}  // namespace gemmloom::detail
