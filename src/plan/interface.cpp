// The public interface, over a bounded table of plans.
#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "gemmloom/gemmloom.hpp"
#include "plan/launch_plan.hpp"
#include "select/selector.hpp"
#include "support/log.hpp"

namespace gemmloom {
namespace {

/// Drops the plan that was used longest ago. Kernels stay loaded, so a graph may outlive its plan.
class PlanTable {
 public:
  using Key = std::tuple<const Device*, Problem, std::string>;

  template <class Make>
  LaunchPlan get(const Key& key, const Make& make) {
    std::unique_lock lock(mutex_);
    auto found = places_.find(key);
    if (found == places_.end()) {
      lock.unlock();  // compiling must not hold up other threads' calls
      LaunchPlan plan = make();
      lock.lock();
      bool added = false;
      std::tie(found, added) = places_.try_emplace(key);
      if (added) found->second = by_recency_.emplace(by_recency_.begin(), key, std::move(plan));
    }
    by_recency_.splice(by_recency_.begin(), by_recency_, found->second);
    if (by_recency_.size() > capacity) {
      places_.erase(by_recency_.back().first);
      by_recency_.pop_back();
    }
    return by_recency_.front().second;
  }

 private:
  using Entries = std::list<std::pair<Key, LaunchPlan>>;
  static constexpr std::size_t capacity = 4096;

  std::mutex mutex_;
  Entries by_recency_;
  std::map<Key, Entries::iterator> places_;
};

LaunchPlan plan_for(const Problem& problem, const Options& options) {
  // Never destroyed: at exit, the driver may already be gone.
  static auto& table = *new PlanTable;
  Device& device = open_device({}, options.emulate);
  if (device.emulated()) check_emulator_limit(problem, options.emulator_limit);
  return table.get({&device, problem, options.config}, [&] {
    const Config config = choose_config(problem, device.chip(), options.config);
    log_line("{}x{}x{} on {}: {}", problem.m, problem.n, problem.k, device.name(),
             to_string(config));
    return LaunchPlan(device, problem, config);
  });
}

}  // namespace

void matmul(const ConstView& a, const ConstView& b, const View& d, const Options& options) {
  const Problem problem = describe(a, b, d, options);
  const Operands operands{a.data, b.data, options.c.data, d.data, options.alpha, options.beta};
  check_operands(problem, operands);  // before anything is compiled or allocated
  const LaunchPlan plan = plan_for(problem, options);
  const auto run = [&](void* workspace) { plan.run(operands, options.stream, workspace); };
  if (plan.workspace_bytes() == 0) return run(nullptr);
  plan.device().with_workspace(plan.workspace_bytes(), options.stream, run);
}

struct Plan::State {
  LaunchPlan plan;
};

Plan::Plan(const ConstView& a, const ConstView& b, const View& d, const Options& options)
    : state_(std::make_shared<const State>(State{plan_for(describe(a, b, d, options), options)})) {}

std::size_t Plan::workspace_bytes() const { return state_->plan.workspace_bytes(); }
std::string Plan::config() const { return to_string(state_->plan.config()); }
bool Plan::emulated() const { return state_->plan.device().emulated(); }

void Plan::run(const Operands& operands, void* stream, void* workspace) const {
  state_->plan.run(operands, stream, workspace);
}

}  // namespace gemmloom
