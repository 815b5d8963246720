// A load or a store costs as many clocks as it touches rows, however little it takes of each. So
// where sums lie as wgmma's, four lanes each move eight 16-bit columns, and trade pairs.
#pragma once

#include "gemmloom/kernel/arch/convert.hpp"
#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

constexpr bool trades_vectors(const Spec& spec, Type type) {
  return spec.family().asynchronous && bytes_of(type) == 2 && !spec.swap;
}
/// The sum that meets element `j` of a lane's vector `i`, once traded.
constexpr int traded_sum(int i, int j) { return i / 2 * 16 + j / 2 * 4 + i % 2 * 2 + j % 2; }

template <Type T>
GEMMLOOM_INLINE Vector<Stored<T>> traded(Vector<u32> pairs) {
  transpose_in_quads(pairs.at);
  return bits_as<Vector<Stored<T>>>(pairs);
}

/// A lane's vectors of one matrix. Its first sum is at `first`.
struct TradedVectors {
  const MatrixView& view;
  Coord edge;
  int group;
  Coord first;

  /// All at once, since no load can pass a store.
  template <int Count>
  GEMMLOOM_INLINE void load(Vector<u32> (&vectors)[Count]) const {
    GEMMLOOM_UNROLL
    for (int i = 0; i < Count; ++i) vectors[i] = load_if<Vector<u32>>(inside(i), place(i));
  }
  GEMMLOOM_INLINE void trade_and_store(int i, Vector<u32> pairs) const {
    transpose_in_quads(pairs.at);
    store_if(inside(i), place(i), pairs);
  }

 private:
  GEMMLOOM_INLINE static Coord step(int i) {
    return {i % 2 * 8, i / 2 * 32 + static_cast<int>(lane_index() % 4) * 6};
  }
  GEMMLOOM_INLINE bool inside(int i) const {
    return step(i).row < edge.row - first.row && step(i).column < edge.column - first.column;
  }
  GEMMLOOM_INLINE Global place(int i) const {
    const Coord at = first + step(0);
    return view.at(group, at.row, 0) + i64{at.column} * 2 + i % 2 * 8 * view.row_stride +
           i / 2 * 64;
  }
};

}  // namespace gemmloom::detail
