// The loop over K in an AMD kernel, and what is in it.
#pragma once

#include <set>
#include <vector>

#include "check/amd/code.hpp"
#include "check/sass.hpp"

namespace gemmloom::check::amd {

struct HotLoop {
  /// Of its body, always the same kinds in the same order. All are 0 if there is no such loop.
  std::vector<InstructionCount> counts;
  /// The most on one trip round it.
  int multiplies = 0;
  /// How many barriers each such trip passes.
  std::set<int> barriers;
};

/// Multiplies are matrix instructions if `by_matrix`, and else one lane's multiply-adds.
HotLoop measure_hot_loop(const Code& code, bool by_matrix);

}  // namespace gemmloom::check::amd
