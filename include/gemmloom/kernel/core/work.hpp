// What the parts of a kernel hand to one another.
#pragma once

#include "gemmloom/kernel/core/handles.hpp"
#include "gemmloom/kernel/core/spec.hpp"

namespace gemmloom::detail {

/// Some K tiles of one output tile.
struct Work {
  bool valid = false;
  int group = 0;                       // the matrix of a batch
  int m0 = 0, n0 = 0;                  // a gated side counts both halves' rows
  int k_begin = 0, k_end = 0;          // in K tiles
  int part = 0, parts = 1;             // of the tile's sum, in K order
  int first_worker = 0;                // who has part 0
  int group_begin = 0, group_end = 0;  // along the rows or the K that groups divide
  bool turned = false;                 // see turns_pairs()

  constexpr int k_tiles() const { return k_end - k_begin; }
  /// The tile's first row; of a gated side, in each half.
  constexpr int first_row(const Spec& spec, Side side) const {
    return (side == Side::a ? m0 : n0) >> (spec.gated(side) ? 1 : 0);
  }
  /// The zeros before a group of depth. TMA can cut off a group's start, but not its end, so there
  /// the first K tile is the short one.
  constexpr int lead(const Spec& spec) const {
    const bool leads = spec.grouping == Grouping::depth && spec.by_tma(spec.users_b());
    return leads ? (spec.tile_k - static_cast<u32>(group_end - group_begin) % spec.tile_k) %
                       spec.tile_k
                 : 0;
  }
  constexpr explicit operator bool() const { return valid; }
};

/// A pair of workgroups takes two tiles of a group's rows, and shares the weights. Where this
/// holds, it turns for a group's odd last tile: it takes two tiles of the weights, and shares the
/// rows.
constexpr bool turns_pairs(const Spec& spec) {
  return spec.ragged(spec.users_a()) && spec.all_by_tma() && spec.sharers(spec.users_b()) == 2 &&
         spec.sharers(spec.users_a()) == 1 && spec.tile_rows(spec.users_a()) % 16 == 0;
}

/// One K tile of each operand, in shared memory.
struct Stage {
  Shared a, b;
};

/// One of `count` even shares of a K tile's loads.
struct Share {
  int index = 0, count = 1;

  constexpr bool has(int load, int loads) const { return load * count / loads == index; }
  constexpr bool is_last() const { return index == count - 1; }
};

/// What a pipeline asks of the kernel. Shared memory, threads and registers follow from it.
struct Needs {
  int buffers = 1;         // stages in shared memory
  int staged_tiles = 0;    // K tiles held in registers on their way there
  int fragment_tiles = 0;  // K tiles held in registers as fragments
  int held_slices = 0;     // or slices of them
  int slice_depth = 1;     // how many fragments deep along K a slice is
  bool copies = false;     // it calls a cursor's copy(stage)
  bool direct_b = false;   // b has no place in a stage
  int teams = 1;           // of `spec.waves()` waves, each with accumulators of its own
  int other_threads = 0;
  int mbarriers = 0;
  int scratch_bytes = 0;

  /// What the other parts are built for. How a stage is laid out depends on how it is filled.
  constexpr Spec applied_to(Spec spec) const {
    spec.copies = copies;
    return spec;
  }
};

/// A workgroup's place in its cluster.
struct ClusterPlace {
  int m, n, k;

  static constexpr ClusterPlace of(const Spec& spec, u32 rank) {
    return {static_cast<int>(rank % spec.cluster_m),
            static_cast<int>(rank / spec.cluster_m % spec.cluster_n),
            static_cast<int>(rank / (spec.cluster_m * spec.cluster_n))};
  }
  constexpr int rank(const Spec& spec) const {
    return m + spec.cluster_m * (n + spec.cluster_n * k);
  }
};

}  // namespace gemmloom::detail
