// An operand that goes from global memory straight to fragments, as it lies or preshuffled.
#pragma once

#include "gemmloom/kernel/block/wave_block.hpp"
#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

/// Words of a matrix, for `gather_fragment`. They are zero past its edges.
struct GlobalWords {
  const MatrixView& view;
  Global first;
  Coord step;
  Coord left;  // rows and K from `first` to the edges
  Site site;

  template <class T>
  GEMMLOOM_INLINE T read(Coord offset) const {
    const Coord at = step + offset;
    if (at.row >= left.row || at.column >= left.column) return T{};
    return load<T>(first + (at.row * view.row_stride + at.column * view.column_stride), site);
  }
};

/// Walks the K tiles of b that one wave multiplies. Preshuffled, b lies as whole fragments, in the
/// order (rows, K slice, lane), padded to whole tiles; its view's strides then hold only on
/// average.
template <Spec S>
class DirectCursor {
  using Instruction = WaveInstruction<S.input>;
  using Fragment = typename Instruction::template Fragment<Side::b>;
  static constexpr int panels = wave_rows(S, Side::b) / fragment_rows;
  static constexpr int slices = k_slices(S);

 public:
  /// A source of fragments for the block GEMM.
  struct Staged {
    Fragment at[slices][panels];
    GEMMLOOM_INLINE Fragment read(int /*wave_row*/, int panel, int slice, Site /*site*/) const {
      return at[slice][panel];
    }
  };

  GEMMLOOM_INLINE DirectCursor(const OperandParams& operand, const Work& work, int wave_row)
      : view_(operand.view) {
    Coord first{work.n0 + wave_row, work.k_begin * S.tile_k};
    if constexpr (!S.preshuffled) first = first + Instruction::of_lane(Side::b, lane_index());
    next_ = view_.at(work.group, first.row, first.column);
    if constexpr (S.preshuffled) next_ = next_ + lane_index() * sizeof(Fragment);
    left_ = {operand.rows - first.row, lesser(operand.k, work.k_end * S.tile_k) - first.column};
  }

  GEMMLOOM_INLINE Staged fetch(Site site = Site::here()) {
    Staged staged{};
    GEMMLOOM_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      GEMMLOOM_UNROLL
      for (int panel = 0; panel < panels; ++panel) {
        const Coord step{panel * fragment_rows, slice * Instruction::k};
        if constexpr (!S.preshuffled) {
          staged.at[slice][panel] = gather_fragment<S.input, Side::b, S.b_major == Major::k>(
              GlobalWords{view_, next_, step, left_, site});
        } else if (left_.column > 0) {
          const i64 offset = step.row * view_.row_stride + slice * wave_lanes * sizeof(Fragment);
          staged.at[slice][panel] = load<Fragment>(next_ + offset, site);
        }
      }
    }
    next_ = next_ + S.tile_k * view_.column_stride;
    left_.column -= S.tile_k;
    return staged;
  }

 private:
  const MatrixView& view_;
  Global next_{};
  Coord left_{};
};

}  // namespace gemmloom::detail
