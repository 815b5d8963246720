// An operand's K tiles on their way to shared memory, by the lanes of a team.
#pragma once

#include "gemmloom/kernel/arch/codes.hpp"
#include "gemmloom/kernel/block/stage_layout.hpp"
#include "gemmloom/kernel/operand/lookup.hpp"

namespace gemmloom::detail {

constexpr const char* why_not_lane_cursor(const Spec& spec, Side side) {
  if (!is_power_of_two(sweep_of(spec, side).bytes))
    return "where lanes load a tile, its lines must be a power of two long";
  if (spec.family().asynchronous && spec.input == Type::tf32)
    return "for wgmma only TMA rounds to tf32, and it cannot load this product";
  if (operand_tile(spec, side).line_bytes > cursor_lanes(spec) * vector_bytes) {
    return "a line of the tile is longer than its waves can load at once";
  }
  if (operand_tile(spec, side).line_bytes < vector_bytes)
    return "a line of the tile is shorter than a vector";
  if (spec.buffer_loads && spec.fusion.gated) return "buffer loads cannot follow a gate's halves";
  if (spec.sharers(side) > 1)
    return "only the specialized pipeline's loads by TMA can be shared in a cluster";
  return nullptr;
}

constexpr const char* why_not_lane_copies(const Spec& spec, Side side) {
  if (!is_amd(spec.target)) return nullptr;
  if (async_copy_bytes(spec.target) == 0) return "this chip has no loads straight to LDS";
  if (!spec.buffer_loads)
    return "loads straight to LDS need no gate, gather or fold, and a K tile's lines within 2 GiB";
  return operand_tile(spec, side).bytes() < spec.tile_threads() * async_copy_bytes(spec.target)
             ? "loads straight to LDS need a K tile large enough for every lane to take part"
             : nullptr;
}

/// Walks the K tiles of some work. Whatever lies past an edge, or past the work's end, is zero and
/// costs no traffic, so pipelines run ahead freely and need no tail.
template <Spec S, Side Of>
class LaneCursor {
  static constexpr TileLayout layout = stage_layout<S, Of>();
  static constexpr TileLayout source = operand_tile(S, Of);
  static constexpr Sweep sweep = sweep_of(S, Of);
  static constexpr int lanes_per_line = sweep.bytes / vector_bytes;
  static constexpr int passes = sweep.down * sweep.along;

 public:
  struct Staged {
    Vector<u32> at[passes];
  };
  static constexpr bool signals = false;
  /// The instructions of one copy().
  static constexpr int copies =
      ceil_div(layout.bytes(), S.tile_threads() * greater(async_copy_bytes(S.target), 1));

  GEMMLOOM_INLINE LaneCursor(const ParamsOf<S>& params, const Work& work, u32 rank)
      : window_(params, work, first_of(rank)), rank_(rank) {}

  /// The next K tile, from global memory to registers.
  GEMMLOOM_INLINE Staged fetch(Site site = Site::here()) {
    Staged staged{};
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      staged.at[pass] = window_.template read<Vector<u32>>(step(pass), has_line(pass), site);
    }
    window_.advance();
    return staged;
  }

  /// From registers to shared memory.
  GEMMLOOM_INLINE void commit(const Staged& staged, Shared tile, Site site = Site::here()) const {
    if constexpr (transposes(S, Of)) {
      commit_transposed(staged, tile, site);
    } else {
      GEMMLOOM_UNROLL
      for (int pass = 0; pass < passes; ++pass) {
        if (has_line(pass)) store(place(tile, pass), staged.at[pass], site);
      }
    }
  }

  /// Starts copying a share of the next K tile straight to shared memory.
  GEMMLOOM_INLINE void copy(Shared tile, Share share, Site site) {
    static_assert(why_not_lane_copies(S, Of) == nullptr,
                  "a pipeline that copies sets Needs::copies");
    if constexpr (is_amd(S.target)) {
      copy_by_waves(tile, share, site);
    } else {
      GEMMLOOM_UNROLL
      for (int pass = 0; pass < passes; ++pass) {
        if (share.has(pass, passes) && has_line(pass))
          window_.copy(place(tile, pass), step(pass), site);
      }
    }
    if (share.is_last()) window_.advance();
  }

 private:
  /// The row and K index of the element that would lie at `offset` with no swizzle.
  GEMMLOOM_INLINE static Coord element_at(u32 offset) {
    constexpr u32 line_bytes = sweep.bytes;
    return element_at(static_cast<int>(offset / line_bytes), offset % line_bytes);
  }
  GEMMLOOM_INLINE static Coord element_at(int line, u32 byte) {
    const int along = static_cast<int>(byte / bytes_of(S.stored(Of)));
    return S.major(Of) == Major::k ? Coord{line, along} : Coord{along, line};
  }
  static constexpr int line_of(int pass) { return pass / sweep.along * sweep.lines; }
  static constexpr int byte_of(int pass) { return pass % sweep.along * sweep.bytes; }
  /// To transpose, each eight lanes load 128 bytes of as many lines as they have passes.
  GEMMLOOM_INLINE static Coord first_of(u32 rank) {
    if constexpr (!transposes(S, Of)) return element_at(rank * vector_bytes);
    constexpr u32 runs = greater(S.tile_k / passes, 1);
    return {static_cast<int>(rank / 8 / runs * 64 + rank % 8 * 8),
            static_cast<int>(rank / 8 % runs * passes)};
  }
  GEMMLOOM_INLINE static Coord step(int pass) {
    return transposes(S, Of) ? Coord{0, pass} : element_at(line_of(pass), byte_of(pass));
  }
  /// The last pass may leave some lanes idle.
  GEMMLOOM_INLINE bool has_line(int pass) const {
    const int lines = source.lines - line_of(pass);
    return sweep.lines <= lines || rank_ < static_cast<u32>(lines * lanes_per_line);
  }
  GEMMLOOM_INLINE Shared place(Shared tile, int pass) const {
    constexpr TileLayout in = layout;
    const u32 start = in.offset(rank_ / lanes_per_line, rank_ % lanes_per_line * vector_bytes);
    return tile + in.step(start, line_of(pass), byte_of(pass));
  }

  GEMMLOOM_INLINE void commit_transposed(const Staged& staged, Shared tile, Site site) const {
    constexpr TileLayout in = layout;
    const Coord first = first_of(rank_);
    const u32 start = in.offset(first.row, 2 * first.column);
    GEMMLOOM_UNROLL
    for (int turn = 0; turn < 8; ++turn) {
      const int row = turn % 2 * 4 + turn / 2;  // rows four apart can be written by one instruction
      Vector<u32, passes / 2> run;
      GEMMLOOM_UNROLL
      for (int i = 0; i < passes / 2; ++i) {
        run.at[i] =
            join_halves(staged.at[2 * i].at[row / 2], staged.at[2 * i + 1].at[row / 2], row % 2);
      }
      store(tile + in.step(start, row, 0), run, site);
    }
  }

  /// A wave's lanes fill consecutive bytes of LDS, so the swizzle decides what each one fetches.
  GEMMLOOM_INLINE void copy_by_waves(Shared tile, Share share, Site site) const {
    constexpr u32 width = async_copy_bytes(S.target);
    constexpr Swizzle swizzle = layout.swizzle;
    const u32 wave_start = wave_broadcast(rank_, site) * width;
    GEMMLOOM_UNROLL
    for (int pass = 0; pass < copies; ++pass) {
      if (!share.has(pass, copies)) continue;
      const u32 start = pass * S.tile_threads() * width;
      const u32 mine = swizzle(rank_ * width) ^ swizzle(start) ^ start;
      window_.copy(tile + (start + wave_start), element_at(mine), element_at(start),
                   mine % bytes_of(S.stored(Of)), site);
    }
  }

  LineWindow<S, Of> window_;
  u32 rank_;
};

}  // namespace gemmloom::detail
