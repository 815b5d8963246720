#include "check/barriers.hpp"

namespace gemmloom::check {

using emulator::Operation;

BarrierReport review_barriers(const Subject& subject, const Report& report) {
  BarrierReport review;
  std::map<Statement, double> rates = barriers_per_k_tile(subject);
  for (const Statement& statement : report.syncs) {
    const double rate = rates[statement];
    const Operation operation = statement.operation;
    if (operation == Operation::pacing_barrier) review.pacing.push_back({statement, rate});
    if (operation == Operation::barrier || operation == Operation::cluster_sync) {
      review.safety.push_back({statement, rate});
    }
  }

  // `together` can all go at once, and holds the first of each set. Each of the `rivals` can go,
  // but not with all of those.
  std::vector<Statement> together;
  std::vector<Statement> rivals;
  for (const auto& [statement, rate] : review.safety) {
    if (!is_clean_without(subject, {&statement, 1})) continue;
    together.push_back(statement);
    if (together.size() == 1 || is_clean_without(subject, together)) {
      review.needless.push_back({statement});
    } else {
      together.pop_back();
      rivals.push_back(statement);
    }
  }
  for (const Statement& rival : rivals) {
    bool placed = false;
    for (std::size_t i = 0; i < together.size(); ++i) {
      std::vector<Statement> instead = together;
      instead[i] = rival;
      if (instead.size() > 1 && !is_clean_without(subject, instead)) continue;
      review.needless[i].push_back(rival);
      placed = true;
    }
    if (!placed) review.needless.push_back({rival});
  }
  return review;
}

double per_k_tile(const std::vector<BarrierReport::Barrier>& barriers) {
  double total = 0;
  for (const auto& barrier : barriers) total += barrier.per_k_tile;
  return total;
}

}  // namespace gemmloom::check
