// How verification cuts up its work, for the GPU's blocks and the CPU's threads alike.
#pragma once

#include "verify/elements.hpp"

namespace gemmloom::tools::plain {

constexpr int block_threads = 256;
constexpr int tile_edge = 128;

inline Index tiles_along(Index extent) { return (extent + tile_edge - 1) / tile_edge; }

/// Tiles hold sums, of which a gated element has two.
inline Index tile_count(const Comparison& task) {
  return task.d.batch * tiles_along(task.d.rows) * tiles_along(task.b.columns);
}

/// A tile's first sum. It may lie past the rows of its group.
inline Place tile_at(const Comparison& task, Index tile) {
  const Index down = tiles_along(task.d.rows);
  const Index across = tiles_along(task.b.columns);
  const Index matrix = tile / across / down;
  return {matrix, task.share_of(matrix).first_row + tile / across % down * tile_edge,
          tile % across * tile_edge};
}

}  // namespace gemmloom::tools::plain
