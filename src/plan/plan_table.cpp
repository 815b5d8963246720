#include "plan/launch_plan.hpp"

#include <list>

#include "problem/sheet.hpp"
#include "select/selector.hpp"
#include "support/log.hpp"

namespace gemmloom {
namespace {

/// Drops the plan that was used longest ago. Kernels stay loaded, so a graph may outlive its plan.
class PlanTable {
 public:
  using Key = std::tuple<const Device*, Problem, std::string, Limits>;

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

}  // namespace

void record(const Device& device, const Problem& problem, const std::string& config,
            const Limits& limits) {
  if (device.dry()) return;
  record([&] {
    Fields row = fields_of(problem, limits);
    if (!config.empty()) row["config"] = config;
    return row;
  });
}

LaunchPlan plan_for(Device& device, const Problem& problem, const Options& options) {
  // Never destroyed: at exit, the driver may already be gone.
  static auto& table = *new PlanTable;
  if (device.emulated()) check_emulator_limit(problem.multiply_adds(), options.emulator_limit);
  const Limits limits{options.batch_invariant, options.max_sms};
  return table.get({&device, problem, options.config, limits}, [&] {
    const Config config = choose_config(problem, device.chip(), options.config, limits);
    record(device, problem, options.config, limits);
    if (logging())
      log_line("{}x{}x{} on {}: {}", problem.m, problem.n, problem.k, device.name(),
               to_string(config));
    return LaunchPlan(device, problem, config);
  });
}

}  // namespace gemmloom
