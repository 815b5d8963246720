#include "check/check.hpp"

#include "backend/emulator/device.hpp"
#include "operations/operations.hpp"

namespace gemmloom::check {
namespace {

/// Far more than any kernel spends on one K tile, or on all the rest.
constexpr std::uint64_t operations_per_k_tile = 1 << 19;
constexpr std::uint64_t other_operations = 1 << 22;

class Sweep {
 public:
  Sweep(const Subject& subject, std::span<const Statement> removed, bool first_only)
      : findings(first_only), subject_(subject), removed_(removed) {}

  /// False if a fault stopped the kernel.
  bool run(std::span<const Trial> trials) {
    try {
      for (const Trial& trial : trials) {
        observe(subject_, trial, *make_checker(findings, tally), removed_);
      }
    } catch (const emulator::Fault& fault) {
      findings.add(fault.finding());
      return false;
    }
    return true;
  }

  Findings findings;
  Tally tally;

 private:
  const Subject& subject_;
  std::span<const Statement> removed_;
};

}  // namespace

void observe(const Subject& subject, const Trial& trial, emulator::Observer& observer,
             std::span<const Statement> removed) {
  const auto device = emulator::make_device(
      subject.chip,
      {.observer = &observer,
       .removed = {removed.begin(), removed.end()},
       .arithmetic = false,
       .most_operations = other_operations + operations_per_k_tile * trial.total_k_tiles});
  const LaunchPlan plan(*device, trial.problem, trial.config, subject.tree);

  std::vector<Memory> owned;
  const auto zeros = [&](int64_t bytes) {
    owned.push_back(device->allocate(bytes));
    device->fill(owned.back().get(), 0, bytes);
    return owned.back().get();
  };
  const Problem& p = trial.problem;
  const auto b_bytes = p.b_preshuffled ? preshuffled_bytes(subject.chip, p) : p.matrix_b().span();
  Operands operands{zeros(p.memory_of_a().span()),
                    zeros(b_bytes),
                    zeros(p.matrix_c().span()),
                    zeros(p.memory_of_d().span()),
                    1,
                    p.reads_c ? 1 : 0};
  if (p.has_bias) operands.bias = zeros(p.matrix_bias().span());
  if (p.has_residual) operands.residual = zeros(p.matrix_residual().span());
  const auto scales = [&](const ScaleGrid& grid) {
    Operands::ScalePointers pointers;
    if (grid.present()) pointers.values = zeros(grid.matrix(1).span());
    if (grid.has_zero_points) pointers.zero_points = zeros(grid.zero_point_matrix(1).span());
    if (grid.outer_rows > 0) pointers.outer = zeros(grid.outer_matrix(p.batch).span());
    if (grid.has_group_index) {
      pointers.group_index = zeros(p.k * element_bytes(DType::int32));
    }
    return pointers;
  };
  operands.a_scales = scales(p.a_scales);
  operands.b_scales = scales(p.b_scales);
  const ScaleGrid& d_scales = p.d_scales;
  if (d_scales.present()) operands.d_scales = zeros(d_scales.matrix(1).span());
  for (std::size_t i = 0; i < p.tensors.size(); ++i) {
    operands.tensors.at(i) = zeros(p.matrix_of(p.tensors[i]).span());
  }
  if (!trial.group_sizes.empty()) operands.group_sizes = trial.group_sizes.data();
  if (!trial.a_rows.empty()) operands.a_rows = trial.a_rows.data();
  device->with_workspace(plan.workspace_bytes(), nullptr,
                         [&](void* workspace) { plan.run(operands, nullptr, workspace); });
}

Report check(const Subject& subject) {
  Report report;
  Sweep sweep(subject, {}, false);
  bool going = true;
  for (int k_tiles = 0; going && k_tiles <= most_k_tiles(subject.config.spec); ++k_tiles) {
    going = sweep.run(trials_of(subject.problem, subject.config, k_tiles));
    for (const Finding& found : std::span(sweep.findings.all()).subspan(report.findings.size())) {
      report.findings.push_back({found, k_tiles});
    }
  }
  for (const auto& [statement, count] : sweep.tally) report.syncs.push_back(statement);
  return report;
}

bool is_clean_without(const Subject& subject, std::span<const Statement> removed) {
  Sweep sweep(subject, removed, true);
  for (int k_tiles = 0; k_tiles <= most_k_tiles(subject.config.spec); ++k_tiles) {
    if (!sweep.run(trials_of(subject.problem, subject.config, k_tiles))) return false;
  }
  return true;
}

std::map<Statement, double> barriers_per_k_tile(const Subject& subject) {
  // The difference between two depths leaves out the prologue and the epilogue.
  const int deep = most_k_tiles(subject.config.spec);
  const Trial longer = single_tile(subject.problem, subject.config, deep);
  const Trial shorter = single_tile(subject.problem, subject.config, deep - 2);
  const auto step = static_cast<double>(longer.total_k_tiles - shorter.total_k_tiles);
  std::map<Statement, double> rates;
  for (const Trial* trial : {&longer, &shorter}) {
    Sweep sweep(subject, {}, false);
    if (!sweep.run({trial, 1})) throw emulator::Fault(sweep.findings.all().back());
    for (const auto& [statement, count] : sweep.tally) {
      rates[statement] += static_cast<double>(trial == &longer ? count : -count) / step;
    }
  }
  return rates;
}

BankReport count_bank_conflicts(const Subject& subject) {
  BankCounter counter;
  observe(subject, whole_tile(subject.problem, subject.config, most_k_tiles(subject.config.spec)),
          counter);
  return counter.report();
}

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
