// The kernel that quantises with nested scales, as NVFP4 has them: FP8 ones for short blocks, under
// an outer one for the matrix. It serves weights, so a lane simply takes a block.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/quantizing.hpp"
#include "gemmloom/kernel/epilogue/scale_rule.hpp"

namespace gemmloom::detail {

template <QuantizeSpec Q>
struct QuantizeNested : Helper<QuantizeParams> {
  GEMMLOOM_INLINE static void run(const Params& params) {
    wait_for_earlier_grids();
    let_next_grid_start();
    GEMMLOOM_NO_UNROLL
    for (u64 i = u64{workgroup_index()} * threads + thread_index(); i < params.tiles;
         i += u64{workgroup_count()} * threads) {
      const auto line = static_cast<u32>(i) / params.tiles_across;
      const auto block = static_cast<u32>(i) % params.tiles_across;
      convert(params, static_cast<int>(line / params.tiles_down),
              {static_cast<int>(line % params.tiles_down), static_cast<int>(block) * nested_block});
    }
  }

 private:
  GEMMLOOM_INLINE static void convert(const Params& params, int group, Coord first) {
    const u32 of_matrix = load<u32>(params.largest + i64{group} * i64{sizeof(u32)});
    // The least keeps its product with any FP8 scale normal.
    const float outer = of_matrix >= infinity_bits
                            ? bits_as<float>(nan_bits)
                            : greater(bits_as<float>(of_matrix) /
                                          (largest_value(Q.code) * largest_value(Q.scale_type)),
                                      0x1p-112F);
    if (first.row == 0 && first.column == 0) store(params.outer.at(group, 0, 0), outer);

    float values[nested_block];
    u32 largest = 0;
    GEMMLOOM_UNROLL
    for (int i = 0; i < nested_block; ++i) {
      const int column = lesser(first.column + i, params.size.column - 1);
      values[i] = widen<Q.input>(load<Stored<Q.input>>(params.x.at(group, first.row, column)));
      largest = larger_magnitude(largest, values[i]);
    }
    const u32 scale = greater(
        encode<Q.scale_type>(bits_as<float>(largest) / (largest_value(Q.code) * outer)), 1U);
    store(params.scales.of(group, first), static_cast<u8>(scale));
    const float divisor = code_value<Q.scale_type>(scale) * outer;
    GEMMLOOM_UNROLL
    for (int i = 0; i < nested_block; i += 2) {
      const int column = first.column + i;
      const float next = column + 1 < params.size.column ? values[i + 1] : 0;
      const u32 pair = encode_pair<Q.code>(values[i] / divisor, next / divisor);
      if (column < params.size.column)
        store(params.codes.at(group, first.row, column / 2), static_cast<u8>(pair));
    }
  }
};

}  // namespace gemmloom::detail
