// How an operand's K tile lies in shared memory, so that reading fragments meets no bank conflict.
#pragma once

#include "gemmloom/kernel/block/instruction.hpp"

namespace gemmloom::detail {

/// The lanes that shared memory serves together are some lane XORed with any sum of these. Zeros
/// pad.
struct LanesAtOnce {
  u32 basis[5];
};
constexpr LanesAtOnce lanes_at_once(Target target, int bytes) {
  if (bytes == vector_bytes && target == Target::gfx942) return {1, 2, 20};
  if (bytes == vector_bytes && target == Target::gfx950) return {1, 2, 12, 20};
  LanesAtOnce lanes{};
  for (int bit = 0; bit < 5 && bytes << bit < bank_row_bytes(target); ++bit) {
    lanes.basis[bit] = 1U << bit;
  }
  return lanes;
}

/// Offsets are linear in a lane's bits, taking XOR as addition. So vectors that are `apart` by any
/// sum of these fall in different banks if the swizzle keeps the distances' bank bits independent.
/// In echelon form each distance has a top bit of its own, whose twist can send it anywhere. The
/// twists that `swizzle` has already are kept, and their bits are no distance's top.
template <int Count>
constexpr Swizzle separate_banks(const u32 (&apart)[Count], u32 bank_bytes, Swizzle swizzle = {}) {
  constexpr int bits = 20;
  int twists = 0;
  u32 taken = 0;
  for (; swizzle.twists[twists].mask != 0; ++twists) taken |= 1U << swizzle.twists[twists].bit;
  u32 with_top_bit[bits] = {};
  for (u32 distance : apart) {
    distance -= distance % vector_bytes;
    for (int bit = bits - 1; bit >= 0; --bit) {
      if (((distance & ~taken) >> bit & 1) == 0) continue;
      if (with_top_bit[bit] == 0) with_top_bit[bit] = distance;
      distance ^= with_top_bit[bit];
    }
  }
  u32 reached = 1;  // a bit for each vector of a row of banks
  const u32 vectors = bank_bytes / vector_bytes;
  for (u32 bit = 0; bit < bits; ++bit) {
    if (with_top_bit[bit] == 0) continue;
    const u32 vector = swizzle(with_top_bit[bit]) / vector_bytes % vectors;
    u32 flip = 0;
    while (flip < vectors && (reached >> (vector ^ flip) & 1) != 0) ++flip;
    if (flip == vectors) break;
    if (flip != 0) swizzle.twists[twists++] = {bit, flip * vector_bytes};
    for (u32 other = 0, before = reached; other < vectors; ++other) {
      reached |= (before >> other & 1) << (other ^ vector ^ flip);
    }
  }
  return swizzle;
}

/// gfx942 has no transposing read. So where K is not contiguous, a lane that loads vectors of
/// several neighbouring K transposes them on their way to the stage.
constexpr bool transposes(const Spec& spec, Side side) {
  const int passes = operand_tile(spec, side).bytes() / (spec.tile_threads() * vector_bytes);
  return spec.target == Target::gfx942 && !spec.copies && spec.major(side) == Major::mn &&
         bytes_of(spec.stored(side)) == 2 && spec.lookup_of(side) == Lookup::strided &&
         spec.tile_rows(side) >= 64 && passes >= 2 && passes <= 8;
}
constexpr Major staged_major(const Spec& spec, Side side) {
  return transposes(spec, side) ? Major::k : spec.major(side);
}

/// TMA's swizzle suits ldmatrix. Writes that take whole rows of banks suit any swizzle.
template <Spec S, Side Of>
constexpr TileLayout stage_layout() {
  TileLayout tile = operand_tile(S, Of);
  constexpr int size = bytes_of(S.stored(Of));
  if constexpr (is_amd(S.target) || (!S.family().asynchronous && size >= 4 &&
                                     (S.input != Type::tf32 || S.major(Of) == Major::mn))) {
    using Instruction = WaveInstruction<S>;
    constexpr int word_bytes =
        is_amd(S.target) ? vector_bytes * bits_of(S.stored(Of)) / bits_of(S.multiplied(Of)) : size;
    constexpr bool k_major = staged_major(S, Of) == Major::k;
    constexpr bool fast = Instruction::has_fast_read(S.major(Of));
    if constexpr (transposes(S, Of)) {
      tile = {S.tile_rows(Of), S.tile_k * size};
      const u32 eight_rows = 8 * tile.line_bytes;  // from one lane's writes to the next one's
      tile.swizzle =
          separate_banks({eight_rows, 2 * eight_rows, 4 * eight_rows}, bank_row_bytes(S.target));
    }
    tile.own = true;
    LanesAtOnce apart = lanes_at_once(S.target, k_major ? word_bytes : fast ? 8 : size);
    for (u32& lane : apart.basis) {
      Coord at = Instruction::of_lane(Of, lane);
      if constexpr (fast) at = Instruction::of_transposing_lane(lane);
      lane = k_major ? tile.unswizzled(at.row, at.column * bits_of(S.stored(Of)) / 8)
                     : tile.unswizzled(at.column, at.row * size);
    }
    tile.swizzle = separate_banks(apart.basis, bank_row_bytes(S.target), tile.swizzle);
  }
  return tile;
}

}  // namespace gemmloom::detail
