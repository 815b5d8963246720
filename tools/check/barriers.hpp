// Which of a kernel's barriers it needs.
#pragma once

#include <vector>

#include "check/check.hpp"

namespace gemmloom::check {

struct BarrierReport {
  struct Barrier {
    Statement statement;
    double per_k_tile;
  };
  std::vector<Barrier> safety, pacing;
  /// From each set, any one barrier can go.
  std::vector<std::vector<Statement>> needless;
};

/// Takes each barrier out in turn. `report` is the subject's, and must have no finding.
BarrierReport review_barriers(const Subject& subject, const Report& report);

double per_k_tile(const std::vector<BarrierReport::Barrier>& barriers);

}  // namespace gemmloom::check
