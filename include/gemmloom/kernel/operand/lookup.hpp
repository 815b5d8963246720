// Windows on an A whose lines are looked up: in a table of rows, or among the patches of images.
#pragma once

#include "gemmloom/kernel/operand/sweep.hpp"
#include "gemmloom/kernel/operand/window.hpp"

namespace gemmloom::detail {

/// What a lane keeps to find its lines.
constexpr int lookup_registers(const Spec& spec, Side side) {
  if (spec.lookup_of(side) == Lookup::strided) return 0;
  const Sweep sweep = sweep_of(spec, side);
  if (spec.lookup == Lookup::gathered) return sweep.down;
  return ((spec.major(side) == Major::k ? sweep.down : sweep.along + 1) + 2) * (1 + spec.fold_axes);
}

/// `picks.matrices` or more if the row's id names none.
GEMMLOOM_INLINE u32 picked_matrix(const Picks& picks, u32 row) {
  const Global id = picks.ids + i64{row} * picks.id_bytes;
  const u32 low = load<u32>(id), high = load<u32>(id + (picks.id_bytes - 4));
  return picks.id_bytes == 8 && high != 0 ? ~0U : low;
}

/// The operand's row that a row of the tile, and of D, comes from.
template <Spec S, Side Of>
GEMMLOOM_INLINE int source_row(const ParamsOf<S>& params, int row) {
  if constexpr (S.lookup_of(Of) == Lookup::gathered) {
    row = lesser(row, params.gather.count - 1);
    if (walks_quickly(S) && params.groups.picks.id_bytes != 0)
      return static_cast<int>(params.groups.picks.choices.quotient(row));
    const int index = load<int>(params.gather.rows + i64{row} * 4);
    return lesser(greater(index, 0), params.gather.lines - 1);
  } else {
    return row;
  }
}

/// The table gives rows.
template <Spec S, Side Of>
class GatherWindow {
  static constexpr int depth = S.stored_k(Of);
  static constexpr int passes = sweep_of(S, Of).down, apart = sweep_of(S, Of).lines;

 public:
  GEMMLOOM_INLINE GatherWindow(const ExtendedParams& params, const Work& work, Coord lane)
      : view_(operand_of<Of>(params).view) {
    const int k = work.k_begin * depth + lane.column;
    const int row = work.first_row(S, Of) + lane.row;
    first_ = view_.at(work.group, 0, 0) + i64{k} * bytes_of(S.stored(Of));
    left_ = {(S.ragged(Of) ? work.group_end : params.gather.count) - row,
             lesser(operand_of<Of>(params).k, work.k_end * depth) - k};
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < passes; ++pass)
      rows_[pass] = source_row<S, Of>(params, row + pass * apart);
  }

  GEMMLOOM_INLINE void advance() {
    first_ = first_ + depth * bytes_of(S.stored(Of));
    left_.column -= depth;
  }
  GEMMLOOM_INLINE Source locate(Coord step) const {
    return {first_ + rows_[step.row / apart] * view_.row_stride,
            step.row < left_.row && left_.column > 0};
  }

 private:
  LoopParams<MatrixView> view_;
  Global first_{};
  Coord left_{};
  u32 rows_[passes];
};

/// The table gives each K, and is read one K tile ahead.
template <Spec S, Side Of>
class DepthGatherWindow {
  static constexpr int passes = sweep_of(S, Of).down, apart = sweep_of(S, Of).lines;
  static constexpr int size = bytes_of(S.stored(Of));

 public:
  GEMMLOOM_INLINE DepthGatherWindow(const ExtendedParams& params, const Work& work, Coord lane)
      : params_(params),
        table_(params.gather.rows + i64{work.group_begin} * 4),
        k_(work.k_begin * S.tile_k - work.lead(S) + lane.column),
        k_end_(lesser(work.group_end - work.group_begin, work.k_end * S.tile_k - work.lead(S))) {
    k_end_ = greater(k_end_, 0);
    const int row = work.first_row(S, Of) + lane.row;
    first_ = operand_of<Of>(params).view.first + i64{row} * size;
    rows_left_ = operand_of<Of>(params).rows - row;
    read_table();
  }

  GEMMLOOM_INLINE void advance() {
    k_ += S.tile_k;
    read_table();
  }
  GEMMLOOM_INLINE Source locate(Coord step) const {
    const u32 line = lesser(greater(lines_[step.column / apart], 0), params_.gather.lines - 1);
    return {first_ + line * operand_of<Of>(params_).view.column_stride + step.row * size,
            step.row < rows_left_ && has(step.column)};
  }

 private:
  GEMMLOOM_INLINE bool has(int line) const {
    return static_cast<u32>(k_ + line) < static_cast<u32>(k_end_);
  }
  GEMMLOOM_INLINE void read_table() {
    const Global first = table_ + i64{k_} * 4;
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      lines_[pass] = static_cast<int>(load_if<u32>(has(pass * apart), first + pass * apart * 4));
    }
  }

  const ExtendedParams& params_;
  Global table_, first_{};
  int k_, k_end_;  // within the group
  int rows_left_ = 0;
  int lines_[passes];
};

/// Its lines are positions, and its vectors run along the features.
template <Spec S, Side Of>
class FoldWindow {
  static constexpr bool k_major = S.major(Of) == Major::k;
  static constexpr int axes = S.fold_axes;
  static constexpr Sweep sweep = sweep_of(S, Of);
  /// A lane's rows of the tile.
  static constexpr int rows = k_major ? sweep.down : sweep.along;
  static constexpr int apart = k_major ? sweep.lines : sweep.bytes / bytes_of(S.input);

  /// A position's or a feature's share of an element's offset, which may wrap, and coordinates.
  struct Term {
    u32 vectors;
    int at[axes];
  };

 public:
  GEMMLOOM_INLINE FoldWindow(const ExtendedParams& params, const Work& work, Coord lane)
      : fold_(params.fold),
        first_(operand_of<Of>(params).view.at(work.group, 0, 0)),
        k_(work.k_begin * S.tile_k + lane.column),
        k_end_(lesser(operand_of<Of>(params).k, work.k_end * S.tile_k)) {
    const int end = operand_of<Of>(params).rows;
    GEMMLOOM_UNROLL
    for (int i = 0; i < rows; ++i) {
      const int row = work.first_row(S, Of) + lane.row + i * apart;
      rows_[i] = k_major ? position(row, end) : feature(row, end);
    }
    if constexpr (k_major) feature_ = feature(k_, k_end_);
  }

  GEMMLOOM_INLINE void advance() {
    k_ += S.tile_k;
    if constexpr (k_major) feature_ = feature(k_, k_end_);
  }

  GEMMLOOM_INLINE Source locate(Coord step) const {
    const Term& row = rows_[step.row / apart];
    const Term deep = k_major ? feature_ : position(k_ + step.column, k_end_);
    bool inside = true;
    GEMMLOOM_UNROLL
    for (int i = 0; i < axes; ++i)
      inside &= static_cast<u32>(row.at[i] + deep.at[i]) < fold_.axes[i].extent;
    return {first_ + i64{row.vectors + deep.vectors} * vector_bytes, inside};
  }

 private:
  /// Keeps any sum of two terms negative.
  static constexpr int nowhere = -(1 << 30);

  GEMMLOOM_INLINE Term position(u32 index, u32 end) const {
    Term term;
    const bool inside = index < end;
    GEMMLOOM_UNROLL
    for (int i = axes - 1; i >= 0; --i) {
      const FoldParams::Axis& axis = fold_.axes[i];
      term.at[i] = axis.start + static_cast<int>(axis.outputs.remainder(index)) * axis.step;
      index = axis.outputs.quotient(index);
    }
    term.vectors = index * fold_.image_stride;
    return placed(term, inside);
  }

  GEMMLOOM_INLINE Term feature(u32 index, u32 end) const {
    Term term;
    const bool inside = index < end;
    term.vectors = fold_.channels.remainder(index) / (vector_bytes / bytes_of(S.input));
    index = fold_.channels.quotient(index);
    GEMMLOOM_UNROLL
    for (int i = axes - 1; i >= 0; --i) {
      const FoldParams::Axis& axis = fold_.axes[i];
      term.at[i] = static_cast<int>(i == 0 ? index : axis.taps.remainder(index)) * axis.dilation;
      index = axis.taps.quotient(index);
    }
    return placed(term, inside);
  }

  GEMMLOOM_INLINE Term placed(Term term, bool inside) const {
    GEMMLOOM_UNROLL
    for (int i = 0; i < axes; ++i) term.vectors += term.at[i] * fold_.axes[i].stride;
    if (!inside) term.at[0] = nowhere;
    return term;
  }

  const FoldParams& fold_;
  Global first_;
  int k_, k_end_;
  Term rows_[rows];
  Term feature_{};
};

template <Spec S, Side Of>
using LineWindow = Choose<
    S.lookup_of(Of) == Lookup::strided, Window<S, Of>,
    Pointing<
        S, Choose<S.lookup == Lookup::folded, FoldWindow<S, Of>,
                  Choose<S.major(Of) == Major::k, GatherWindow<S, Of>, DepthGatherWindow<S, Of>>>>>;

}  // namespace gemmloom::detail
