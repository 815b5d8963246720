// Applies a user's expression to a lane's sums: loads its inputs, and stores its outputs.
#pragma once

#include "gemmloom/kernel/epilogue/expression.hpp"
#include "gemmloom/kernel/epilogue/traded_vectors.hpp"

namespace gemmloom::detail {

template <Spec S, int Index = 0>
GEMMLOOM_INLINE void prefetch_inputs(const FusionParams& fusion, int group, Coord at) {
  if constexpr (Index < UserExpression<S>::count) {
    constexpr TensorUse use = UserExpression<S>::tensors[Index];
    if constexpr (use.by_row && use.by_column && !use.written)
      prefetch_to_l2(fusion.tensors[Index].at(group, at.row, at.column));
    prefetch_inputs<S, Index + 1>(fusion, group, at);
  }
}

/// The sums lie `Layout::of_register(i)` on from `first`. At most `Batch` loads are in flight.
template <Spec S, class Layout, int Count, int Batch>
struct Evaluation {
  const FusionParams& fusion;
  const OutputParams& output;
  Coord edge;
  int group;
  Coord first;

  GEMMLOOM_INLINE void apply(float (&sums)[Count], const float (&ups)[Count]) const {
    Vectors vectors;
    load_vectors<0>(vectors);
    GEMMLOOM_UNROLL
    for (int done = 0; done < Count; done += batch) {
      if constexpr (by_vectors) reconverge();  // or ptxas starts on every vector at once
      Elements elements;
      load_inputs<0>(elements, vectors, done);
      GEMMLOOM_UNROLL
      for (int i = 0; i < lesser(batch, Count - done); ++i) {
        const int sum = sum_of(done, i);
        const Coord at = first + Layout::of_register(sum);
        sums[sum] = User::of(sums[sum], ups[sum], S.swap ? at.column : at.row,
                             S.swap ? at.row : at.column, elements[i]);
      }
      store_outputs<0>(elements, done);
    }
  }

 private:
  using User = UserExpression<S>;
  static constexpr int tensors = greater(User::count, 1);

  static constexpr bool trades(int index) {
    const TensorUse use = User::tensors[index];
    return use.vectors && trades_vectors(S, use.type) && Count % 16 == 0 && Batch >= 32;
  }
  static constexpr bool by_vectors = [] {
    bool any = false;
    for (int i = 0; i < User::count; ++i) any |= trades(i);
    return any;
  }();
  /// Else whole quads, which share their rows and columns, and as many as the registers allow.
  static constexpr int batch = by_vectors ? 8 : lesser(Count, greater(Batch / tensors / 4, 1) * 4);
  static constexpr int sum_of(int done, int i) {
    return by_vectors ? traded_sum(done / 8, i) : done + i;
  }
  using Elements = float[batch][tensors];
  using Vectors = Vector<u32>[tensors][ceil_div(Count, 8)];

  GEMMLOOM_INLINE bool inside(Coord step) const {
    return step.row < edge.row - first.row && step.column < edge.column - first.column;
  }
  template <int Index>
  GEMMLOOM_INLINE Global place(Coord step) const {
    const MatrixView& view = fusion.tensors[Index];
    return view.at(group, first.row, first.column) +
           (step.row * view.row_stride + step.column * view.column_stride);
  }
  GEMMLOOM_INLINE TradedVectors vectors_of(int index) const {
    return {fusion.tensors[index], edge, group, first};
  }

  template <int Index>
  GEMMLOOM_INLINE void load_vectors(Vectors& vectors) const {
    if constexpr (Index < User::count) {
      if constexpr (trades(Index) && !User::tensors[Index].written)
        vectors_of(Index).load(vectors[Index]);
      load_vectors<Index + 1>(vectors);
    }
  }

  template <int Index>
  GEMMLOOM_INLINE void load_inputs(Elements& elements, Vectors& vectors, int done) const {
    if constexpr (Index < User::count) {
      constexpr TensorUse use = User::tensors[Index];
      if constexpr (!use.written && trades(Index)) {
        const auto terms = traded<use.type>(vectors[Index][done / 8]);
        GEMMLOOM_UNROLL
        for (int i = 0; i < batch; ++i) elements[i][Index] = widen<use.type>(terms.at[i]);
      } else if constexpr (!use.written) {
        GEMMLOOM_UNROLL
        for (int i = 0; i < lesser(batch, Count - done); ++i)
          elements[i][Index] = load_element<Index>(Layout::of_register(sum_of(done, i)));
      }
      load_inputs<Index + 1>(elements, vectors, done);
    }
  }

  /// With no branch, a broadcast tensor's elements are loaded just once.
  template <int Index>
  GEMMLOOM_INLINE float load_element(Coord step) const {
    constexpr TensorUse use = User::tensors[Index];
    constexpr bool by_row = S.swap ? use.by_column : use.by_row;
    constexpr bool by_column = S.swap ? use.by_row : use.by_column;
    Stored<use.type> element{};
    if constexpr (by_row && by_column) {
      element = load_if<Stored<use.type>>(inside(step), place<Index>(step));
    } else {
      const Coord at = first + step;
      element = load<Stored<use.type>>(
          fusion.tensors[Index].at(group, by_row ? lesser(at.row, output.rows - 1) : 0,
                                   by_column ? lesser(at.column, output.columns - 1) : 0));
    }
    if constexpr (use.type == Type::int8) {
      return element != 0 ? 1 : 0;
    } else {
      return widen<use.type>(element);
    }
  }

  template <int Index>
  GEMMLOOM_INLINE void store_outputs(const Elements& elements, int done) const {
    if constexpr (Index < User::count) {
      constexpr TensorUse use = User::tensors[Index];
      if constexpr (use.written && trades(Index)) {
        Vector<u32> pairs;
        GEMMLOOM_UNROLL
        for (int i = 0; i < batch; i += 2)
          pairs.at[i / 2] = narrow_pair<use.type>(elements[i][Index], elements[i + 1][Index]);
        vectors_of(Index).trade_and_store(done / 8, pairs);
      } else if constexpr (use.written) {
        GEMMLOOM_UNROLL
        for (int i = 0; i < lesser(batch, Count - done); ++i) {
          const Coord step = Layout::of_register(sum_of(done, i));
          if (inside(step)) store(place<Index>(step), narrow<use.type>(elements[i][Index]));
        }
      }
      store_outputs<Index + 1>(elements, done);
    }
  }
};

}  // namespace gemmloom::detail
