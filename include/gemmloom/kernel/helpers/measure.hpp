// The kernel that finds the scales of blocks of any shape. A large block takes several launches:
// each but the last writes its chunks' largest magnitudes, as f32, for the next to read.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "gemmloom/kernel/epilogue/scale_rule.hpp"

namespace gemmloom::detail {

/// With no rule it writes magnitudes. Rows here are the input's lines in memory.
template <QuantizeSpec Q>
class Measure : public Helper<MeasureParams> {
  using Element = Stored<Q.input>;

 public:
  GEMMLOOM_INLINE static void run(const Params& params) {
    const u64 chunks = count(params.down) * count(params.across) * params.batch;
    const u64 teams = threads / params.team;
    wait_for_earlier_grids();
    let_next_grid_start();
    GEMMLOOM_NO_UNROLL
    for (u64 first = workgroup_index() * teams; first < chunks;
         first += workgroup_count() * teams) {
      // Whole waves exchange, so a team that has no chunk repeats the last.
      const u64 index = first + thread_index() / params.team;
      measure(params, lesser(index, chunks - 1), index < chunks);
    }
  }

 private:
  /// One chunk of one side. At the matrix's edge it may be empty.
  struct Range {
    int block, chunk, first, length;

    GEMMLOOM_INLINE Range(const Chunking& side, u32 index)
        : block(static_cast<int>(index / side.chunks)),
          chunk(static_cast<int>(index % side.chunks)) {
      const int start = block * side.block;
      const int present = lesser(side.block, side.extent - start);
      const int skipped = lesser(chunk * side.chunk, present);
      first = start + skipped;
      length = lesser(side.chunk, present - skipped);
    }
  };

  static constexpr u64 count(const Chunking& side) {
    return static_cast<u64>(side.blocks) * side.chunks;
  }

  GEMMLOOM_INLINE static void measure(const Params& params, u64 index, bool wanted) {
    const u64 line = index / count(params.across);
    const i64 group = static_cast<i64>(line / count(params.down));
    const Range rows(params.down, static_cast<u32>(line - group * count(params.down)));
    const Range columns(params.across, static_cast<u32>(index - line * count(params.across)));
    const Global first = params.x.at(group, rows.first, columns.first);

    constexpr int per_vector = vector_bytes / sizeof(Element);
    const int whole = params.vectors ? columns.length / per_vector * per_vector : 0;
    u32 largest = greater(scan<per_vector>(params, first, rows.length, 0, whole),
                          scan<1>(params, first, rows.length, whole, columns.length));
    reconverge();
    for (u32 bit = 1; bit < params.team; bit *= 2)
      largest = greater(largest, wave_exchange(largest, bit));
    if (!wanted || thread_index() % params.team != 0) return;

    const i64 along =
        (i64{columns.block} * params.down.chunks + rows.chunk) * params.across.chunks +
        columns.chunk;
    const Global to = params.to.at(group, rows.block, along);
    if constexpr (Q.rule == ScaleRule::none) {
      store(to, largest);
    } else {
      store(to, find_scale<Q.rule, Q.code, Q.scale_type>(largest));
    }
  }

  /// This lane's share of the columns from `begin` to `end`, `Count` at a time.
  template <int Count>
  GEMMLOOM_INLINE static u32 scan(const Params& params, Global first, int rows, int begin,
                                  int end) {
    const int step = static_cast<int>(params.team) * Count;
    const int start = begin + static_cast<int>(thread_index() % params.team) * Count;
    const int loads = start < end ? rows * ceil_div(end - start, step) : 0;
    u32 largest = 0;
    Coord at{0, start};
    GEMMLOOM_UNROLL_4
    for (int i = 0; i < loads; ++i) {
      const auto run = load<Vector<Element, Count>>(
          first + (at.row * params.x.row_stride + at.column * params.x.column_stride));
      GEMMLOOM_UNROLL
      for (const Element element : run.at)
        largest = larger_magnitude(largest, widen<Q.input>(element));
      at = at.column + step < end ? Coord{at.row, at.column + step} : Coord{at.row + 1, start};
    }
    return largest;
  }
};

}  // namespace gemmloom::detail
