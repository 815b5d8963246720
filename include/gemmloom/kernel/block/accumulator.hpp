// One lane's share of a tile's sums, and all that other parts know of their layout.
#pragma once

#include "gemmloom/kernel/arch/wgmma.hpp"

namespace gemmloom::detail {

/// A wave holds `Strips` strips, one under another `StripStride` rows apart, `Columns` wide.
template <class T, class SumLayout, int Strips, int StripStride, int Columns>
class Accumulator {
 public:
  using Value = T;
  using Layout = SumLayout;
  static constexpr int strips = Strips;
  static constexpr int columns = Columns;
  static constexpr int strip_size = Layout::strip_rows * Columns / wave_lanes;
  static constexpr int size = Strips * strip_size;
  using Registers = T[size];

  /// The sums are left undefined. `corner` is the wave's, in the tile.
  GEMMLOOM_INLINE Accumulator(Coord corner, u32 wave) : corner_(corner), wave_(wave) {}

  /// The sums, strip by strip. No multiply may be pending.
  GEMMLOOM_INLINE Registers& values(Site site = Site::here()) {
    touch_registers(values_, sizeof(values_), site);
    return values_;
  }
  /// For the block GEMM alone.
  GEMMLOOM_INLINE Registers& in_flight() { return values_; }

  GEMMLOOM_INLINE u32 wave() const { return wave_; }
  GEMMLOOM_INLINE Coord strip_corner(int strip) const {
    return corner_ + Coord{strip * StripStride, 0};
  }

  GEMMLOOM_INLINE void fill(T value, Site site = Site::here()) {
    Registers& sums = values(site);
    GEMMLOOM_UNROLL
    for (int i = 0; i < size; ++i) sums[i] = value;
  }

  /// Hands each vector of sums to `put`, with its offset in a dense copy of the wave's sums.
  template <class Put>
  GEMMLOOM_INLINE void for_each_vector(Put put, Site site = Site::here()) {
    Registers& sums = values(site);
    GEMMLOOM_UNROLL
    for (int first = 0; first < size; first += per_vector) {
      Vector<T> vector;
      GEMMLOOM_UNROLL
      for (int i = 0; i < per_vector; ++i) vector.at[i] = sums[first + i];
      put(offset_of(first), vector);
    }
  }
  template <class Handle>
  GEMMLOOM_INLINE void save(Handle to, Site site = Site::here()) {
    for_each_vector([&](u32 offset, const Vector<T>& sums) { store(to + offset, sums, site); },
                    site);
  }
  /// Adds a copy that the same wave of some other team saved.
  template <class Handle>
  GEMMLOOM_INLINE void add(Handle from, Site site = Site::here()) {
    Registers& sums = values(site);
    GEMMLOOM_UNROLL
    for (int first = 0; first < size; first += per_vector) {
      const auto vector = load<Vector<T>>(from + offset_of(first), site);
      GEMMLOOM_UNROLL
      for (int i = 0; i < per_vector; ++i) sums[first + i] += vector.at[i];
    }
  }

 private:
  static constexpr int per_vector = vector_bytes / sizeof(T);
  GEMMLOOM_INLINE static u32 offset_of(int first) {
    return lane_index() * vector_bytes + first * wave_lanes * sizeof(T);
  }

  Registers values_;
  Coord corner_;
  u32 wave_;
};

/// The size of a dense copy of one wave's sums.
constexpr int wave_sum_bytes(const Spec& spec) {
  return spec.tile_m * spec.tile_n / spec.waves() * spec.sum_bytes();
}

}  // namespace gemmloom::detail
