// The block GEMM on wgmma: asynchronous, and reading its operands straight from a stage.
#pragma once

#include "gemmloom/kernel/block/accumulator.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

constexpr int group_strips(const Spec& spec) {
  return spec.tile_m / spec.waves_m / QuadSums::strip_rows;
}

constexpr const char* why_not_group_block(const Spec& spec) {
  if (spec.target != Target::sm_90a) return "wgmma needs an sm_90 chip";
  if (spec.input == Type::f32 || spec.input == Type::f64) return "wgmma has no exact f32 or f64";
  if (bytes_of(spec.input) != 2 &&
      ((spec.a_major != Major::k && spec.input != Type::tf32) || spec.b_major != Major::k)) {
    return "wgmma reads 8-bit types, and a b of tf32, only where K is contiguous";
  }
  if (spec.waves_n != 1 || spec.waves_m % Wgmma::waves != 0)
    return "wgmma needs waves=4x1, 8x1 or 12x1";
  if (spec.tile_m % (spec.waves_m * QuadSums::strip_rows) != 0) {
    return "wgmma needs 64 tile rows, or a multiple, for every four waves";
  }
  if (spec.tile_n % 8 != 0 || spec.tile_n > 256)
    return "wgmma needs a tile width of 8 to 256, in steps of 8";
  if (!Wgmma::has_width(spec.input, spec.tile_n))
    return "on int8, wgmma needs a tile width in steps of 16 from 32 on";
  if (spec.tile_k * bytes_of(spec.input) % Wgmma::k_bytes != 0)
    return "wgmma takes K in steps of 32 bytes";
  if (operand_tile(spec, Side::b).width() < 32)
    return "this layout needs a tile width in steps of 16";
  if (spec.scheduler != Scheduler::intrawave) return "wgmma has no interwave schedule";
  return nullptr;
}

template <Spec S>
class GroupBlock {
 protected:
  static constexpr int strips = group_strips(S);
  static constexpr int k_step = Wgmma::k_bytes / bytes_of(S.input);

 public:
  using Sums = Accumulator<float, Wgmma::Sums, strips, Wgmma::m, S.tile_n>;

  using Fragments = Stage;  // they never leave shared memory
  using Slice = Stage;
  static constexpr int slices = 1;
  /// Whether multiply() leaves work pending, and so releases the stage before its own.
  static constexpr bool lags = true;
  /// Whether multiply() is much quicker if `first` is a constant.
  static constexpr bool peels_first = false;

  GEMMLOOM_INLINE explicit GroupBlock(u32 wave) : wave_(wave) {}

  /// The first multiply overwrites the sums, so they are cleared only if there is none.
  GEMMLOOM_INLINE Sums start(const Work& work) const {
    Sums sums(corner(), wave_);
    if (work.k_tiles() == 0) sums.fill(0);
    return sums;
  }

  /// Starts the multiplies of one stage, and calls `release` once.
  template <class Release>
  GEMMLOOM_INLINE void multiply(Sums& sums, Stage stage, bool first, Release release,
                                Site site = Site::here()) const {
    // Issuing can block, so the stage before is released when only half of this one is queued.
    constexpr int half = round_up(S.tile_k / 2, k_step);
    Wgmma::pin<S.input>(sums.in_flight());
    begin<0, half>(sums, stage, first, site);
    wait<1>(sums, site);
    release();
    if constexpr (half < S.tile_k) begin<half, S.tile_k>(sums, stage, first, site);
  }

  /// Completes the sums. The last stage is then finished with.
  GEMMLOOM_INLINE void retire(Sums& sums, Site site = Site::here()) const { wait<0>(sums, site); }

 protected:
  template <int Pending>
  GEMMLOOM_INLINE static void wait(Sums& sums, Site site) {
    Wgmma::wait<Pending>(site);
    Wgmma::pin<S.input>(sums.in_flight());
  }

  /// One wgmma on `Width` columns, from `at` in the four waves' part of the tile.
  template <int Width>
  GEMMLOOM_INLINE void issue(float* sums, Stage stage, Coord at, int k, bool accumulate,
                             Site site) const {
    Wgmma::multiply<S.input, Width, S.a_major, S.b_major, S.multiplied(Side::b)>(
        sums, describe<Side::a>(stage.a + offset<Side::a>(first_row(), 0), at.row, k),
        describe<Side::b>(stage.b, at.column, k), accumulate, site);
  }

  /// Of this wave's first strip.
  GEMMLOOM_INLINE Coord corner() const {
    return {first_row() + static_cast<int>(wave_ % Wgmma::waves) * QuadSums::strip_rows, 0};
  }
  GEMMLOOM_INLINE int first_row() const {
    return static_cast<int>(wave_ / Wgmma::waves) * strips * Wgmma::m;
  }
  template <Side Of>
  GEMMLOOM_INLINE static u32 offset(int row, int k) {
    constexpr TileLayout tile = operand_tile(S, Of);
    constexpr int size = bytes_of(S.input);
    return S.major(Of) == Major::k ? tile.unswizzled(row, k * size)
                                   : tile.unswizzled(k, row * size);
  }
  template <Side Of>
  GEMMLOOM_INLINE static u64 describe(Shared tile, int row, int k) {
    return Wgmma::descriptor<operand_tile(S, Of), S.major(Of)>(tile, offset<Of>(row, k));
  }

  u32 wave_;

 private:
  template <int From, int To>
  GEMMLOOM_INLINE void begin(Sums& sums, Stage stage, bool first, Site site) const {
    Wgmma::fence(site);
    GEMMLOOM_UNROLL
    for (int k = From; k < To; k += k_step) {
      GEMMLOOM_UNROLL
      for (int strip = 0; strip < strips; ++strip) {
        issue<S.tile_n>(sums.in_flight() + strip * Sums::strip_size, stage, {strip * Wgmma::m, 0},
                        k, !first || k > 0, site);
      }
    }
    Wgmma::commit(site);
  }
};

}  // namespace gemmloom::detail
