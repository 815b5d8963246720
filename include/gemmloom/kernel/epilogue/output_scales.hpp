// Divides a patch of results by D's scales, which it reads, or finds and writes.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/epilogue/scale_rule.hpp"

namespace gemmloom::detail {

/// A lane's `Count` results lie `Layout::of_register(i)` on from its first.
template <Spec S, class Layout, int Count>
class OutputScaling {
  static constexpr Fusion fusion = S.fusion;

  /// The registers in an order that has those with one scale together, `size` of each.
  struct Sets {
    int order[Count] = {};
    int size = 0;

    constexpr Sets() {
      bool placed[Count] = {};
      int next = 0;
      for (int leader = 0; leader < Count; ++leader) {
        if (placed[leader]) continue;
        for (int i = leader; i < Count; ++i) {
          const Coord a = Layout::of_register(leader), b = Layout::of_register(i);
          if (S.fusion.scale_by_row && a.row != b.row) continue;
          if (a.column / S.fusion.scale_columns != b.column / S.fusion.scale_columns) continue;
          placed[i] = true;
          order[next++] = i;
        }
        if (leader == 0) size = next;
      }
    }
  };

 public:
  /// Where scales are found, the whole wave calls it.
  GEMMLOOM_INLINE static void apply(float (&results)[Count], Coord edge, const BlockScales& scales,
                                    int group, Coord first) {
    constexpr Sets sets;
    GEMMLOOM_UNROLL
    for (int set = 0; set < Count; set += sets.size) {
      const Coord at = first + Layout::of_register(sets.order[set]);
      Stored<fusion.scale_type> scale{};
      if constexpr (fusion.rule == ScaleRule::given) {
        const Coord within{lesser(at.row, edge.row - 1), lesser(at.column, edge.column - 1)};
        scale = load<decltype(scale)>(scales.of(group, within));
      } else {
        u32 largest = 0;
        GEMMLOOM_UNROLL
        for (int i = set; i < set + sets.size; ++i) {
          const int column = Layout::of_register(sets.order[i]).column;
          if (column < edge.column - first.column)
            largest = larger_magnitude(largest, results[sets.order[i]]);
        }
        scale = find_scale<fusion.rule, S.output, fusion.scale_type>(largest_in_row(largest));
        if (Layout::of_lane(lane_index()).column == 0 && at.row < edge.row &&
            at.column < edge.column) {
          store(scales.values.at(group, at.row, at.column / fusion.scale_columns), scale);
        }
      }
      const Divisor<fusion.rule> divide(scale_value<fusion.scale_type>(scale));
      GEMMLOOM_UNROLL
      for (int i = set; i < set + sets.size; ++i)
        results[sets.order[i]] = divide(results[sets.order[i]]);
    }
  }

 private:
  GEMMLOOM_INLINE static u32 largest_in_row(u32 largest) {
    GEMMLOOM_UNROLL
    for (u32 bit = 1; bit < wave_lanes; bit *= 2) {
      if (Layout::of_lane(bit).column != 0) largest = greater(largest, wave_exchange(largest, bit));
    }
    return largest;
  }
};

}  // namespace gemmloom::detail
