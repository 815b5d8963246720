#include "measure/contest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "backend/dry_run.hpp"
#include "jit/compile.hpp"
#include "measure/blas.hpp"
#include "select/selector.hpp"
#include "support/text.hpp"
#include "verify/operation.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

Side side_calling(const Call& call, const Fixture& fixture) {
  return [call, &fixture](int set, void* stream) {
    call(fixture.operands(set % fixture.sets()), stream);
  };
}

/// Gives every set the same random inputs, whatever verification left there.
void prepare_for_timing(const Fixture& fixture) {
  prepare(fixture, Pass::random);
  fixture.replicate();
}

Call fastest_of(const std::vector<Call>& calls, const Fixture& fixture) {
  if (calls.size() == 1) return calls.front();
  std::vector<Side> sides;
  sides.reserve(calls.size());
  for (const Call& call : calls) sides.push_back(side_calling(call, fixture));
  prepare_for_timing(fixture);
  const std::vector<Time> times = time_sides(fixture, sides, {.turn_ms = 4, .rounds = 3});
  return calls[std::ranges::min_element(times, {}, &Time::microseconds) - times.begin()];
}

/// Returns an empty side if the vendor's library cannot compute the product.
Side enter_blas(Outcome& entry, const Fixture& fixture, const Method& method) {
  Call call;
  try {
    call = fastest_of(
        blas_for(fixture.device().chip()).calls(fixture, entry.contender.blas_choices), fixture);
  } catch (const Error& error) {
    entry.absence = error.what();
    return {};
  }
  if (method.reference) {
    const Multiply multiply = [&](const Operands& operands) { call(operands, nullptr); };
    entry.verdict = verify_pass(fixture, multiply, Pass::peer, *method.reference);
  }
  return side_calling(call, fixture);
}

Side enter_ours(Outcome& entry, const Config& config, const Fixture& fixture,
                const Method& method) {
  Device& device = fixture.device();
  const LaunchPlan plan(device, fixture.workload().problem, config, entry.contender.tree);
  entry.workspace_bytes = plan.workspace_bytes();
  if (method.reference) {
    entry.verdict = verify(fixture, multiply_with(plan), *method.reference);
  } else {
    prepare(fixture, Pass::random);
    multiply_with(plan)(fixture.operands());
  }
  if (device.emulated() || entry.wrong()) return {};
  // The side keeps its workspace alive.
  const Memory workspace = allocate_poisoned(device, plan.workspace_bytes());
  return [side = side_of(plan, fixture, workspace.get()), workspace](int set, void* stream) {
    side(set, stream);
  };
}

/// After a kernel faults, every call on its GPU fails.
bool still_works(Device& device) {
  try {
    device.synchronize();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool differs_from_baseline(const std::vector<Outcome>& outcomes) {
  return std::ranges::any_of(outcomes, [&](const Outcome& peer) {
    return peer.contender.baseline &&
           change_of(speedup(outcomes.front(), peer).value_or(1)) != Change::neutral;
  });
}

void time_runners(const Fixture& fixture, const std::vector<Side>& sides,
                  const std::vector<Outcome*>& runners, Schedule schedule, const Method& method) {
  schedule.rounds = method.rounds.value_or(schedule.rounds);
  schedule.turn_ms = method.turn_ms.value_or(schedule.turn_ms);
  const std::vector<Time> times = time_sides(fixture, sides, schedule);
  for (std::size_t i = 0; i < times.size(); ++i) {
    runners[i]->microseconds = times[i].microseconds;
    runners[i]->noise = times[i].noise;
  }
}

}  // namespace

std::optional<double> speedup(const Outcome& ours, const Outcome& peer) {
  if (!ours.microseconds || !peer.microseconds) return std::nullopt;
  return *peer.microseconds / *ours.microseconds;
}

std::string_view name_of(Change change) {
  return change == Change::improved  ? "improved"
         : change == Change::neutral ? "neutral"
                                     : "regressed";
}

double neutral_band(double noise) { return std::max(noise, 0.01); }

Change change_of(double speedup, double noise) {
  const double band = neutral_band(noise);
  return speedup > 1 + band   ? Change::improved
         : speedup < 1 - band ? Change::regressed
                              : Change::neutral;
}

Contest::Contest(Device& device, const SheetRow& row, const std::vector<Contender>& contenders,
                 std::int64_t emulator_limit)
    : device_(&device), workload_(row.workload), operation_(row.operation) {
  if (operation_) {
    enter_operation(contenders, emulator_limit);
    return;
  }
  const Workload& workload = workload_;
  if (device.emulated()) {
    check_emulator_limit(workload.problem, emulator_limit);
    require_host_memory(operand_bytes(workload.problem));
  }
  for (const Contender& contender : contenders) {
    Outcome entry{contender};
    const auto choose = [&] {
      entry.config =
          choose_config(workload.problem, device.chip(), contender.request, contender.limits);
    };
    if (entries_.empty()) {
      choose();
    } else if (contender.blas_choices == 0) {
      at_place("against " + contender.label, choose);
    } else if (workload.problem.grouping != Grouping::none || workload.problem.gathered_from > 0) {
      entry.absence = "it is given no groups or gathered rows, so it is not compared";
    } else if (is_fused(workload.problem)) {
      const Problem& problem = workload.problem;
      const bool usual =
          problem.has_bias || problem.has_residual || problem.activation != Activation::none;
      entry.absence =
          fmt::format("it is given no {}, so it is not compared",
                      usual ? "bias, activation or residual" : "gate, expression or FP8 output");
    } else {
      entry.in_bf16 = is_quantised(workload.problem);
    }
    entries_.push_back(entry);
  }
}

void Contest::enter_operation(const std::vector<Contender>& contenders,
                              std::int64_t emulator_limit) {
  const std::string& name = operation_->fields.at("op");
  if (device_->emulated() && operation_->multiply_adds > static_cast<double>(emulator_limit)) {
    throw Error(
        fmt::format("this {} has {:.0f} multiply-adds, and the emulator's limit is {}: raise it "
                    "with --emulator-limit",
                    name, operation_->multiply_adds, emulator_limit));
  }
  if (device_->emulated()) require_host_memory(operation_->bytes());
  for (const Contender& contender : contenders) {
    if (!contender.tree.kernel_dir.empty() || !contender.tree.pipeline_file.empty()) {
      throw Error(name + " runs only the built-in kernels: give no kernel folder or --source");
    }
    Outcome entry{contender};
    const auto choose = [&] {
      const Program rehearsal =
          rehearse(*operation_, device_->chip(), contender.request, contender.limits);
      if (!rehearsal.products().empty()) entry.config = rehearsal.products().front().config();
      rehearsal.bind(nullptr, [&](const Kernel& kernel, const Launch&) {
        operation_sources_.push_back(source_of(kernel));
      });
    };
    if (entries_.empty()) {
      choose();
    } else if (contender.blas_choices == 0) {
      at_place("against " + contender.label, choose);
    } else {
      entry.absence = fmt::format("it is given no {}, so it is not compared", name);
    }
    entries_.push_back(entry);
  }
}

void Contest::compile(std::span<const Contest> contests) {
  if (contests.empty()) return;
  Device& device = *contests.front().device_;
  using Key = std::tuple<std::string, std::filesystem::path, std::filesystem::path>;
  std::map<Key, std::function<void()>> jobs;
  const auto key_of = [](const KernelSource& source) {
    return Key(source.text, source.tree.kernel_dir, source.tree.pipeline_file);
  };
  for (const Contest& contest : contests) {
    const Problem& problem = contest.workload_.problem;
    const auto load = [&](const std::vector<KernelSource>& sources) {
      for (const KernelSource& source : sources) {
        jobs.try_emplace(key_of(source), [&device, source] { device.load(source); });
      }
    };
    load(contest.operation_sources_);
    for (const Outcome& entry : contest.entries_) {
      if (!entry.config || contest.operation_) continue;
      load(plan_sources(problem, device.chip(), *entry.config, entry.contender.tree));
    }
    if (device.emulated()) continue;
    for (const KernelSource& source : gpu_workbench_sources(problem, device.chip())) {
      jobs.try_emplace(key_of(source),
                       [&device, source] { jit::compile_for_gpu(source, device.chip()); });
    }
  }
  jit::parallel_for(jobs.size(), [&](std::size_t i) {
    std::next(jobs.begin(), static_cast<std::ptrdiff_t>(i))->second();
  });
}

std::vector<Outcome> Contest::hold_operation(const Method& method) const {
  const bool timed = !device_->emulated() && operation_->multiply_adds > 0;
  const int sets = timed ? sets_for(operation_->bytes(), device_->chip()) : 1;
  const Stage stage(*device_, *operation_, sets);
  std::vector<Outcome> outcomes = entries_;
  std::vector<Outcome*> runners;
  std::vector<Side> sides;
  for (Outcome& entry : outcomes) {
    if (!entry.absence.empty()) continue;
    const auto calls = std::make_shared<std::vector<Program>>();
    for (int set = 0; set < sets; ++set)
      calls->push_back(stage.bind(set, entry.contender.request, entry.contender.limits));
    entry.workspace_bytes = calls->front().workspace_bytes();
    if (method.reference) {
      entry.verdict = stage.verify(calls->front(), *method.reference);
    } else {
      stage.prepare(Pass::random);
      calls->front().run(nullptr);
    }
    if (entry.wrong() && !still_works(*device_)) return outcomes;
    if (!timed || entry.wrong()) continue;
    runners.push_back(&entry);
    sides.emplace_back(
        [calls, workspace = allocate_poisoned(*device_, entry.workspace_bytes)](
            int set, void* stream) { calls->at(set).queue(stream, workspace.get()); });
  }
  if (!timed || outcomes.front().wrong()) return outcomes;
  stage.prepare(Pass::random);
  time_runners(stage.result(), sides, runners, schedule_for(operation_->multiply_adds), method);
  return outcomes;
}

std::vector<Outcome> Contest::hold(const Method& method) const {
  if (operation_) return hold_operation(method);
  const Problem& problem = workload_.problem;
  const bool timed = !device_->emulated() && multiply_adds(workload_) > 0;
  const Fixture fixture(*device_, workload_, timed ? sets_for(problem, device_->chip()) : 1);

  std::optional<Fixture> stand_in;
  if (timed && std::ranges::any_of(entries_, &Outcome::in_bf16)) {
    const Workload workload = in_bf16(problem);
    stand_in.emplace(*device_, workload, sets_for(workload.problem, device_->chip()));
  }

  std::vector<Outcome> outcomes = entries_;
  std::vector<Outcome*> runners;
  std::vector<Side> sides;
  for (Outcome& entry : outcomes) {
    if (!entry.absence.empty()) continue;
    const Side side = entry.config ? enter_ours(entry, *entry.config, fixture, method)
                      : timed      ? enter_blas(entry, stand_in ? *stand_in : fixture, method)
                                   : Side{};
    if (entry.wrong() && !still_works(*device_)) return outcomes;
    if (!side || entry.wrong()) continue;
    runners.push_back(&entry);
    sides.push_back(side);
  }
  if (!timed || outcomes.front().wrong()) return outcomes;

  const auto time_all = [&] {
    time_runners(fixture, sides, runners, schedule_for(problem), method);
  };
  prepare_for_timing(fixture);
  if (stand_in) prepare_for_timing(*stand_in);
  time_all();
  if (differs_from_baseline(outcomes)) time_all();
  return outcomes;
}

}  // namespace gemmloom::tools
