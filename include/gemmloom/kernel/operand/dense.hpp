// A dense operand's K tiles on their way to shared memory: by the lanes of a team, or by TMA.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/arch/tma.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/core/tile.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// How many vectors of a K tile each lane of a team moves.
constexpr int vectors_per_lane(const Spec& spec, Side side) {
  return ceil_div(operand_tile(spec, side).bytes() / vector_bytes, spec.tile_threads());
}

constexpr const char* why_not_lane_cursor(const Spec& spec, Side side) {
  if (operand_tile(spec, side).line_bytes > spec.tile_threads() * vector_bytes) {
    return "a line of the tile is longer than its waves can load at once";
  }
  if (spec.sharers(side) > 1) return "only the specialized pipeline can share loads in a cluster";
  return nullptr;
}

/// Walks the K tiles of some work. Whatever lies past an edge, or past the work's end, is zero and
/// costs no traffic, so pipelines run ahead freely and need no tail.
template <Spec S, Side Of>
class LaneCursor {
  static constexpr TileLayout layout = operand_tile(S, Of);
  static constexpr bool k_major = S.major(Of) == Major::k;
  static constexpr int per_vector = vector_bytes / bytes_of(S.input);
  static constexpr int lanes_per_line = layout.line_bytes / vector_bytes;
  static constexpr int lines_per_pass = S.tile_threads() / lanes_per_line;
  static constexpr int passes = vectors_per_lane(S, Of);

 public:
  struct Staged {
    Vector<u32> at[passes];
  };

  GEMMLOOM_INLINE LaneCursor(const OperandParams& operand, const Work& work, u32 rank)
      : view_(operand.view), rank_(rank) {
    const int line = static_cast<int>(rank / lanes_per_line);
    const int along = static_cast<int>(rank % lanes_per_line) * per_vector;
    const int row = work.first_row(Of) + (k_major ? line : along);
    const int k = work.k_begin * S.tile_k + (k_major ? along : line);
    next_ = operand.view.at(work.group, row, k);
    rows_left_ = operand.rows - row;
    k_left_ = lesser(operand.k, work.k_end * S.tile_k) - k;
  }

  /// The next K tile, from global memory to registers.
  GEMMLOOM_INLINE Staged fetch(Site site = Site::here()) {
    Staged staged{};
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (has_line() && inside(pass)) staged.at[pass] = load<Vector<u32>>(source(pass), site);
    }
    advance();
    return staged;
  }

  /// From registers to shared memory.
  GEMMLOOM_INLINE void commit(const Staged& staged, Shared tile, Site site = Site::here()) const {
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (has_line()) store(place(tile, pass), staged.at[pass], site);
    }
  }

  /// Starts copying the next K tile straight to shared memory.
  GEMMLOOM_INLINE void copy(Shared tile, Site site = Site::here()) {
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (has_line()) copy_async(place(tile, pass), source(pass), inside(pass), site);
    }
    advance();
  }

 private:
  /// A small tile leaves some lanes idle.
  GEMMLOOM_INLINE bool has_line() const {
    return lines_per_pass <= layout.lines || rank_ < layout.lines * lanes_per_line;
  }
  GEMMLOOM_INLINE bool inside(int pass) const {
    const int lines = pass * lines_per_pass;
    return k_major ? rows_left_ > lines && k_left_ > 0 : k_left_ > lines && rows_left_ > 0;
  }
  GEMMLOOM_INLINE Global source(int pass) const {
    return next_ + pass * lines_per_pass * (k_major ? view_.row_stride : view_.column_stride);
  }
  GEMMLOOM_INLINE Shared place(Shared tile, int pass) const {
    constexpr TileLayout in = layout;
    const u32 start = in.offset(rank_ / lanes_per_line, rank_ % lanes_per_line * vector_bytes);
    return tile + in.step(start, pass * lines_per_pass, 0);
  }
  GEMMLOOM_INLINE void advance() {
    next_ = next_ + S.tile_k * (k_major ? bytes_of(S.input) : view_.column_stride);
    k_left_ -= S.tile_k;
  }

  const MatrixView& view_;
  u32 rank_;
  Global next_{};
  int rows_left_ = 0, k_left_ = 0;
};

/// Each workgroup that shares a tile loads an equal run of its lines, for all of them.
constexpr int box_lines(const Spec& spec, Side side) {
  return operand_tile(spec, side).lines / spec.sharers(side);
}

constexpr const char* why_not_tensor_cursor(const Spec& spec, Side side) {
  if (operand_tile(spec, side).lines % (8 * spec.sharers(side)) != 0) {
    return "a shared tile must split into runs of a multiple of 8 lines";
  }
  return box_lines(spec, side) > 256 ? "TMA loads at most 256 lines at once" : nullptr;
}

/// Walks the K tiles of some work with TMA, from one lane.
template <Spec S, Side Of>
class TensorCursor {
  static constexpr TileLayout layout = operand_tile(S, Of);
  static constexpr int slabs = layout.slabs();
  static constexpr int width = layout.width();
  static constexpr int slab_bytes = layout.slab_bytes();

 public:
  /// What a workgroup receives for each K tile.
  static constexpr int bytes = layout.bytes();

  GEMMLOOM_INLINE TensorCursor(const OperandParams& operand, const Work& work, ClusterPlace place)
      : operand_(operand),
        first_line_((Of == Side::a ? place.n : place.m) * box_lines(S, Of)),
        row_(work.first_row(Of)),
        k_(work.k_begin * S.tile_k),
        group_(operand.view.batch_stride == 0 ? 0 : work.group) {
    GEMMLOOM_UNROLL
    for (int sharer = 0; sharer < S.sharers(Of); ++sharer) {
      (Of == Side::a ? place.n : place.m) = sharer;
      ranks_ |= 1U << place.rank(S);
    }
  }

  GEMMLOOM_INLINE void copy(Shared tile, Mbarrier landed, Site site = Site::here()) {
    GEMMLOOM_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      tensor_load<(S.sharers(Of) > 1)>(tile + (slab * slab_bytes + first_line_ * width),
                                       operand_.map, corner(slab), landed, ranks_,
                                       operand_.read_once, site);
    }
    k_ += S.tile_k;
  }

 private:
  GEMMLOOM_INLINE TensorPoint corner(int slab) const {
    const int along = slab * width / bytes_of(S.input);
    return S.major(Of) == Major::k ? TensorPoint{k_ + along, row_ + first_line_, group_}
                                   : TensorPoint{row_ + along, k_ + first_line_, group_};
  }

  const OperandParams& operand_;
  int first_line_, row_, k_, group_;
  u32 ranks_ = 0;
};

}  // namespace gemmloom::detail
