// The preshuffled B of a Problem, for the commands, which have no views.
#pragma once

#include "backend/device.hpp"
#include "problem/problem.hpp"

namespace gemmloom {

/// Throws an Error if this chip has no such order for it.
std::size_t preshuffled_b_bytes(const Chip& chip, const Problem& problem);
/// `from` lies as `problem.b` says.
void preshuffle_b(Device& device, const Problem& problem, const Operands& from, void* to);

}  // namespace gemmloom
