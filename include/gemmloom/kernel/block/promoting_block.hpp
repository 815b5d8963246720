// The block GEMM on wgmma that sums each run of K apart, then scales it and adds it in f32.
#pragma once

#include "gemmloom/kernel/block/group_block.hpp"
#include "gemmloom/kernel/block/widen.hpp"

namespace gemmloom::detail {

constexpr bool scales_each_column(const Spec& spec) {
  return spec.b_coding.stages_scales() && spec.b_coding.scale_rows == 1;
}

/// A run's sums need registers of their own, so a wide strip is taken in two pieces.
constexpr int promoted_width(const Spec& spec) {
  const int widest = !spec.widens_to_fp8() ? 192 : scales_each_column(spec) ? 96 : 128;
  return spec.tile_n > widest ? spec.tile_n / 2 : spec.tile_n;
}

constexpr int promoted_pieces(const Spec& spec) {
  return scale_slots(spec) * group_strips(spec) * spec.tile_n / promoted_width(spec);
}

/// A piece's scales, as each lane holds them.
constexpr int promoted_scales(const Spec& spec) {
  if (!spec.b_coding.stages_scales()) return 0;
  return scales_each_column(spec) ? promoted_width(spec) / 4
                                  : 2 * ceil_div(promoted_width(spec), spec.b_coding.scale_rows);
}

/// What a lane holds beside the tile's sums, but for a few scales.
constexpr int promoting_registers(const Spec& spec) {
  return promoted_width(spec) / 2 + (promoted_scales(spec) > 8 ? promoted_scales(spec) : 0) +
         (spec.widens_to_fp8() ? spec.scale_k / 4 : 0) + (spec.a_coding.rebased ? 8 : 0);
}

constexpr const char* why_not_promoting_block(const Spec& spec) {
  if (spec.widens_to_fp8() && (!is_power_of_two(spec.tile_k) || spec.tile_k < rebased_run))
    return "to widen codes to FP8, a K tile must be a power of two from 128 up";
  if (promoted_width(spec) == spec.tile_n) return nullptr;
  return Wgmma::has_width(spec.input, promoted_width(spec)) && spec.b_major == Major::k
             ? nullptr
             : "each half of a wide tile that is promoted must be a width that wgmma has";
}

/// While some waves add, the team's others must keep the tensor cores busy, so little else may come
/// between one piece's end and the next one's start. Where a stage has several pieces, its last is
/// left pending, and hides the wait for the next stage. With one, that measured slower.
template <Spec S>
class PromotingBlock : public GroupBlock<S> {
  using Base = GroupBlock<S>;
  static constexpr int width = promoted_width(S);
  static constexpr int per_strip = S.tile_n / width;
  static constexpr int per_slot = Base::strips * per_strip;
  static constexpr int pieces = promoted_pieces(S);

  struct Scales {
    float rows[2];
    float columns[width / 4];  // each column's; or, for each eight, its products with the rows'
  };
  struct Piece {
    float sums[width / 2];
    Scales scales;
    u32 held[S.widens_to_fp8() ? S.scale_k / Base::k_step : 1][4];  // a's codes, widened
  };

 public:
  struct Sums : Base::Sums {
    Piece pending;

    GEMMLOOM_INLINE Sums(Coord corner, u32 wave) : Base::Sums(corner, wave) {}
  };
  /// Round a loop, ptxas reuses the registers that a pending wgmma still reads as a.
  static constexpr bool lags = pieces > 1 && !S.widens_to_fp8();
  static constexpr bool peels_first = lags;

  GEMMLOOM_INLINE explicit PromotingBlock(u32 wave) : Base(wave) {}

  GEMMLOOM_INLINE Sums start(const Work& /*work*/) const {
    Sums sums(this->corner(), this->wave_);
    sums.fill(0);
    return sums;
  }

  template <class Release>
  GEMMLOOM_INLINE void multiply(Sums& sums, Stage stage, bool first, Release release,
                                Site site = Site::here()) const {
    GEMMLOOM_UNROLL
    for (int piece = 0; piece < pieces; ++piece) {
      const Coord at{piece % per_slot / per_strip * Wgmma::m, piece % per_strip * width};
      const int slot = piece / per_slot;
      Scales scales{};
      if constexpr (reads_early) scales = read_scales(stage, at, slot, site);
      const auto end_last = [&] {
        if (piece > 0 || (lags && !first)) {
          Wgmma::wait<0>(site);
          add(sums, (piece + pieces - 1) % per_slot, site);
        }
        if (lags && piece == 0) release();
      };
      if (S.widens_to_fp8() && at.column == 0) {
        widen_and_begin(end_last, sums, stage, at, slot, site);
      } else {
        end_last();
        begin(sums.pending, stage, at, slot, site, [](int /*step*/) {});
      }
      sums.pending.scales = reads_early ? scales : read_scales(stage, at, slot, site);
    }
    if constexpr (!lags) {
      Wgmma::wait<0>(site);
      release();
      add(sums, per_slot - 1, site);
    }
  }

  /// Call it only after some multiply.
  GEMMLOOM_INLINE void retire(Sums& sums, Site site = Site::here()) const {
    if constexpr (lags) {
      Wgmma::wait<0>(site);
      add(sums, per_slot - 1, site);
    }
  }

 private:
  /// wgmma keeps shared memory busy, so a read is slow. If they are few, a piece's scales are read
  /// while the piece before it is multiplied.
  static constexpr bool reads_early = pieces > 1 && (!S.b_coding.stages_scales() ||
                                                     S.b_coding.scale_rows >= lesser(width, 64));

  /// Reads a strip's run while the last piece is multiplied, and widens each step of it while the
  /// step before is.
  template <class EndLast>
  GEMMLOOM_INLINE void widen_and_begin(EndLast end_last, Sums& sums, Stage stage, Coord at,
                                       int slot, Site site) const {
    if constexpr (S.widens_to_fp8()) {
      Widener<S> widener(stage, this->corner().row + lane_index() / 4, at.row, slot, site);
      end_last();
      widener.template rescue<Sums::strip_size>(sums.in_flight() +
                                                at.row / Wgmma::m * Sums::strip_size);
      begin(sums.pending, stage, at, slot, site, [&](int step) {
        auto& fragment = sums.pending.held[step];
        touch_registers(fragment, sizeof(fragment), site);
        widener.widen(step, fragment);
        Wgmma::pin(fragment);
        if (step > 0) Wgmma::fence(site);
      });
    }
  }

  /// `ready(step)` precedes each instruction, and the first one's fence.
  template <class Ready>
  GEMMLOOM_INLINE void begin(Piece& piece, Stage stage, Coord at, int slot, Site site,
                             Ready ready) const {
    Wgmma::pin<S.input>(piece.sums);
    GEMMLOOM_UNROLL
    for (int k = 0; k < S.scale_k; k += Base::k_step) {
      ready(k / Base::k_step);
      if (k == 0) Wgmma::fence(site);
      if constexpr (S.widens_to_fp8()) {
        Wgmma::multiply_held<S.input, width, Major::k, S.multiplied(Side::b)>(
            piece.sums, piece.held[k / Base::k_step],
            Base::template describe<Side::b>(stage.b, at.column, slot * S.scale_k + k), k > 0,
            site);
      } else {
        this->template issue<width>(piece.sums, stage, at, slot * S.scale_k + k, k > 0, site);
      }
    }
    Wgmma::commit(site);
  }

  GEMMLOOM_INLINE Scales read_scales(Stage stage, Coord at, int slot, Site site) const {
    const Coord lane = this->corner() + QuadSums::of_lane(lane_index());
    const ScaleTable<S, Side::a> rows(stage.a, lane.row);
    const ScaleTable<S, Side::b> columns(stage.a, lane.column);
    Scales scales{{rows.factor(at.row, slot, site), rows.factor(at.row + 8, slot, site)}};
    float pair[2];
    GEMMLOOM_UNROLL
    for (int eight = 0; eight < width; eight += 8) {
      const int column = at.column + eight;
      if constexpr (scales_each_column(S)) {
        pair[0] = columns.factor(column, slot, site);
        pair[1] = columns.factor(column + 1, slot, site);
      } else if (eight == 0 ||
                 (S.b_coding.stages_scales() && column % S.b_coding.scale_rows == 0)) {
        const float shared = columns.factor(column, slot, site);
        pair[0] = scales.rows[0] * shared;
        pair[1] = scales.rows[1] * shared;
        // Else the scale waits in a uniform register, and the move there stalls the multiplies.
        if constexpr (pieces > 1 && S.stages_scales()) Wgmma::pin(pair);
      }
      scales.columns[eight / 4] = pair[0];
      scales.columns[eight / 4 + 1] = pair[1];
    }
    return scales;
  }

  /// Adds the piece, which has been waited for, to its `place` among the sums.
  GEMMLOOM_INLINE static void add(Sums& sums, int place, Site site) {
    Piece& piece = sums.pending;
    float* totals = sums.in_flight() + place * (width / 2);
    Wgmma::pin<S.input>(piece.sums);
    touch_registers(piece.sums, sizeof(piece.sums), site);
    GEMMLOOM_UNROLL
    for (int i = 0; i < width / 2; ++i) {
      const Scales& by = piece.scales;
      totals[i] = scales_each_column(S)
                      ? promote<S>(totals[i], piece.sums[i], by.rows[i / 2 % 2],
                                   by.columns[i / 4 * 2 + i % 2])
                      : promote<S>(totals[i], piece.sums[i], by.columns[i / 2], 1);
    }
    // Else these additions may sink to the next slot's, past its wgmmas, and ptxas serialises.
    if constexpr (scale_slots(S) > 1 || S.widens_to_fp8()) Wgmma::pin(sums.in_flight());
  }
};

}  // namespace gemmloom::detail
