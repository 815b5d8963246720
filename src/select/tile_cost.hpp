// The terms of the cost model that no cluster, split, count of stages or store changes.
#pragma once

#include "problem/chip.hpp"
#include "problem/problem.hpp"
#include "select/cost_constants.hpp"

namespace gemmloom {

inline double real(int64_t count) { return static_cast<double>(count); }

/// To decode and promote one K tile, by a count of instructions. `readers` decode each side.
double lane_clocks(const Spec& spec, std::array<int, 2> readers, int promoted_runs);

/// The same for all the tilings of one pipeline and swap.
struct OperandCost {
  /// By side. A line of a tile costs more where the pitch leaves it across two cache lines.
  std::array<bool, 2> straddles{};
  std::array<double, 2> rows{};
  int64_t d_pitch = 0;  // in bytes
  double copies_us = 0;

  OperandCost(const Problem& problem, const Chip& chip, const Spec& spec,
              const CostConstants& constants);
};

/// A tiling's costs.
struct TileCost {
  double copies_us = 0;         // before the GEMM
  bool splits_sectors = false;  // of D
  // The rest are of one K tile in one SM, and times are in clocks.
  std::array<double, 2> bytes{}, l2_bytes{};  // by side
  double rows = 0;                            // of both sides, that are loaded
  double math = 0;
  double shared = 0;  // reading and writing shared memory
  double lanes = 0;   // decoding and promoting
  double load = 0;    // from L2
  // For an asynchronous family only.
  double narrow = 0;  // added to `shared` by promoted pieces
  double issue = 0;   // what all warpgroups together spend beside their multiplies
  double group = 0;   // for a warpgroup that has the tensor cores whenever it wants them
  double feed = 0;    // what the producers' lanes spend on sides that TMA cannot load

  TileCost(const Chip& chip, const Spec& spec, const OperandCost& operands,
           const CostConstants& constants);
};

}  // namespace gemmloom
