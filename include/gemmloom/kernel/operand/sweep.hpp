// How the lanes that load a K tile share it out.
#pragma once

#include "gemmloom/kernel/core/tile.hpp"

namespace gemmloom::detail {

/// Four waves: what multiplies by wgmma, or loads for it.
constexpr int group_threads = 128;

/// How many lanes load a side that TMA does not.
constexpr int cursor_lanes(const Spec& spec) {
  return spec.family().asynchronous ? group_threads : spec.tile_threads();
}

/// In one pass, with a vector each, they cover `bytes` of so many `lines`.
struct Sweep {
  int lines, bytes;
  int down, along;  // passes
};

/// Where each K tile's lines must be looked up anew, a lane keeps to few of them.
constexpr Sweep sweep_of(const Spec& spec, Side side) {
  const TileLayout tile = operand_tile(spec, side);
  const bool by_slabs = spec.family().asynchronous && spec.major(side) == Major::mn &&
                        spec.lookup_of(side) != Lookup::strided && tile.width() == 128;
  const int bytes = by_slabs ? tile.width() : tile.line_bytes;
  const int lines = greater(cursor_lanes(spec) * vector_bytes / bytes, 1);
  return {lines, bytes, ceil_div(tile.lines, lines), tile.line_bytes / bytes};
}

}  // namespace gemmloom::detail
