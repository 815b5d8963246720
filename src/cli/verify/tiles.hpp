// How verification cuts up its work, for the GPU's blocks and the CPU's threads alike.
#pragma once

#include "cli/verify/elements.hpp"

namespace gemmloom::cli::plain {

constexpr int block_threads = 256;
constexpr int tile_edge = 128;

inline Index tiles_along(Index extent) { return (extent + tile_edge - 1) / tile_edge; }

inline Index tile_count(const Matrix& d) {
  return d.batch * tiles_along(d.rows) * tiles_along(d.columns);
}

/// A tile's first element.
struct Tile {
  Index matrix, row, column;
};

inline Tile tile_at(const Matrix& d, Index tile) {
  const Index line = tile / tiles_along(d.columns);
  return {line / tiles_along(d.rows), line % tiles_along(d.rows) * tile_edge,
          tile % tiles_along(d.columns) * tile_edge};
}

}  // namespace gemmloom::cli::plain
