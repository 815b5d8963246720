// What each family of matrix instructions can do. Shared code asks this, and names no family.
#pragma once

#include "gemmloom/kernel/core/target.hpp"

namespace gemmloom::detail {

/// NVIDIA's wgmma and mma.sync, plain fused multiply-adds, or AMD's MFMA, WMMA, and dot products on
/// values that lanes share by DPP.
enum class Instruction : u8 { wgmma, mma, fma, mfma, wmma, dpp };

struct Family {
  /// How many issue one instruction together.
  int waves = 1;
  /// It reads its operands from shared memory while the lanes go on, so other waves load them. Only
  /// side a can come from registers.
  bool asynchronous = false;
  bool tma = false;
  bool clusters = false;
  /// A workgroup takes all the registers of its SM, and so loops over tiles.
  bool fills_sm = false;
  /// It has a narrow and a wide shape, between which a product's size chooses.
  bool two_shapes = false;
};

constexpr Family family_of(Instruction instruction) {
  if (instruction == Instruction::wgmma)
    return {.waves = 4, .asynchronous = true, .tma = true, .clusters = true, .fills_sm = true};
  return {.two_shapes = instruction == Instruction::mfma};
}

/// What multiplies a type on a target, where each wave does so alone.
constexpr Instruction wave_instruction(Target target, Type input) {
  if (is_cdna(target)) return Instruction::mfma;
  if (!is_amd(target)) return input == Type::f32 ? Instruction::fma : Instruction::mma;
  if (bytes_of(input) > 2) return Instruction::fma;
  return target == Target::gfx1030 ? Instruction::dpp : Instruction::wmma;
}

/// The `specialized` pipeline's.
constexpr Instruction asynchronous_instruction = Instruction::wgmma;

/// The fastest that a target has.
constexpr Family family_of(Target target) {
  return family_of(target == Target::sm_90a ? asynchronous_instruction
                                            : wave_instruction(target, Type::bf16));
}

constexpr bool is_amd(Instruction instruction) { return instruction >= Instruction::mfma; }

}  // namespace gemmloom::detail
