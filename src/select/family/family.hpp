// The part of the selector that differs between families of instructions.
#pragma once

#include "select/candidates.hpp"
#include "select/cost.hpp"

namespace gemmloom {

struct FamilyRules {
  /// Offers each instruction, tile and arrangement of waves that is worth scoring.
  void (*propose)(const Tiler&, Spec);
  /// Completes a cost that has its bytes, and its math at the chip's peak.
  void (*cost_tile)(TileCost&, const Spec&, const CostConstants&);
  /// One K tile, as one SM's share of the time.
  double (*step_clocks)(const Estimate&);
  /// What each lane holds for its multiplies.
  int (*block_registers)(const Spec&);
  int (*workgroups_per_sm)(const Spec&, const Chip&);
};

extern const FamilyRules warpgroup_rules, wave_rules;

inline const FamilyRules& rules_of(const Spec& spec) {
  return spec.family().asynchronous ? warpgroup_rules : wave_rules;
}

/// Whether clang may spill a kernel whose tiles fit, or take seconds to compile it.
bool strains_amd_compiler(const Spec& spec);

}  // namespace gemmloom
