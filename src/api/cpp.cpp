// The public C++ interface.
#include "gemmloom/gemmloom.hpp"
#include "operations/conversions.hpp"
#include "operations/preshuffle.hpp"
#include "plan/plan_table.hpp"

namespace gemmloom {
namespace {

LaunchPlan plan_for(const Problem& problem, const Options& options) {
  return plan_for(open_device({}, options.emulate), problem, options);
}

}  // namespace

void matmul(const ConstView& a, const ConstView& b, const View& d, const Options& options) {
  const Problem problem = describe(a, b, d, options);
  const Operands operands = operands_of(a, b, d, options);
  check_operands(problem, operands);  // before anything is compiled or allocated
  if (options.b_preshuffled) PreshuffledUse{a.dtype, b, options.gate}.check(b.data);
  const LaunchPlan plan = plan_for(problem, options);
  const auto run = [&](void* workspace) { plan.run(operands, options.stream, workspace); };
  if (plan.workspace_bytes() == 0) return run(nullptr);
  plan.device().with_workspace(plan.workspace_bytes(), options.stream, run);
}

void quantize(const ConstView& x, const View& codes, const OutputScales& scales,
              const Options& options) {
  quantize(open_device({}, options.emulate), x, codes, scales, options.stream);
}

void dequantize(const ConstView& codes, const Scales& scales, const View& values,
                const Options& options) {
  dequantize(open_device({}, options.emulate), codes, scales, values, options.stream);
}

void release_memory() { open_device().release_workspaces(); }

struct Plan::State {
  LaunchPlan plan;
  double alpha, beta;  // for a run that names none
  PreshuffledUse b;
};

Plan::Plan(const ConstView& a, const ConstView& b, const View& d, const Options& options)
    : state_(std::make_shared<const State>(State{plan_for(describe(a, b, d, options), options),
                                                 options.alpha,
                                                 options.beta.value_or(1),
                                                 {a.dtype, b, options.gate}})) {}

std::size_t Plan::workspace_bytes() const { return state_->plan.workspace_bytes(); }
std::string Plan::config() const { return to_string(state_->plan.config()); }
bool Plan::emulated() const { return state_->plan.device().emulated(); }

void Plan::run(const Operands& operands, void* stream, void* workspace) const {
  if (state_->plan.problem().b_preshuffled) state_->b.check(operands.b);
  Operands settled = operands;
  settled.alpha = operands.alpha.value_or(state_->alpha);
  settled.beta = operands.beta.value_or(operands.c != nullptr ? state_->beta : 0);
  state_->plan.run(settled, stream, workspace);
}

}  // namespace gemmloom
