#include "measure/contest.hpp"

#include "backend/dry_run.hpp"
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
    call = fastest_of(blas_for(fixture.device().chip(), entry.contender.label)
                          .calls(fixture, entry.contender.blas_choices),
                      fixture);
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

Side enter_product(Outcome& entry, const Fixture& fixture, const Method& method) {
  Device& device = fixture.device();
  const LaunchPlan plan(device, fixture.workload().problem, entry.config.value(),
                        entry.contender.tree);
  entry.workspace_bytes = plan.workspace_bytes();
  if (method.reference) {
    entry.verdict = verify(fixture, multiply_with(plan), *method.reference);
  } else {
    prepare(fixture, Pass::random);
    multiply_with(plan)(fixture.operands());
  }
  if (entry.wrong()) return {};  // the GPU may take no more calls
  return [plan, &fixture, workspace = allocate_poisoned(device, plan.workspace_bytes())](
             int set, void* stream) { plan.run(fixture.operands(set), stream, workspace.get()); };
}

Side enter_operation(Outcome& entry, const Stage& stage, const Method& method) {
  const auto calls = std::make_shared<std::vector<Program>>();
  for (int set = 0; set < stage.result().sets(); ++set)
    calls->push_back(stage.bind(set, entry.contender.request, entry.contender.limits));
  entry.workspace_bytes = calls->front().workspace_bytes();
  if (method.reference) {
    entry.verdict = stage.verify(calls->front(), *method.reference);
  } else {
    stage.prepare(Pass::random);
    calls->front().run(nullptr);
  }
  if (entry.wrong()) return {};
  return [calls, workspace = allocate_poisoned(stage.device(), entry.workspace_bytes)](
             int set, void* stream) { calls->at(set).queue(stream, workspace.get()); };
}

/// What the vendor's library is not given, or nothing.
std::string beyond_blas(const SheetRow& row) {
  const Problem& p = row.workload.problem;
  if (row.operation) return row.fields.at("op");
  if (p.grouping != Grouping::none || p.gathered_from > 0) return "groups or gathered rows";
  if (p.has_bias || p.has_residual || p.activation != Activation::none)
    return "bias, activation or residual";
  return is_fused(p) ? "gate, expression or FP8 output" : "";
}

double bytes_of(const SheetRow& row) {
  return row.operation ? row.operation->bytes() : operand_bytes(row.workload.problem);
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
    return peer.contender.baseline && change_of(outcomes.front(), peer) != Change::neutral;
  });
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

Change change_of(const Outcome& ours, const Outcome& peer) {
  return change_of(speedup(ours, peer).value_or(1), ours.noise + peer.noise);
}

Contest::Contest(Device& device, const SheetRow& row, const std::vector<Contender>& contenders,
                 int64_t emulator_limit)
    : device_(&device), row_(row) {
  if (device.emulated()) {
    check_emulator_limit(row.operation ? row.multiply_adds() : row.workload.problem.multiply_adds(),
                         emulator_limit, row.operation ? row.fields.at("op") : "product");
    require_host_memory(bytes_of(row));
  }
  for (const Contender& contender : contenders) {
    Outcome& entry = entries_.emplace_back(Outcome{contender});
    if (contender.blas_choices == 0) {
      at_place(entries_.size() == 1 ? "" : "against " + contender.label, [&] { choose(entry); });
    } else if (const std::string lacking = beyond_blas(row); !lacking.empty()) {
      entry.absence = fmt::format("it is given no {}, so it is not compared", lacking);
    } else {
      entry.in_bf16 = is_quantised(row.workload.problem);
    }
  }
}

void Contest::choose(Outcome& entry) {
  const Contender& its = entry.contender;
  const Chip& chip = device_->chip();
  if (row_.operation && !its.tree.kernel_dir.empty())
    fail("{} runs only the built-in kernels: give no kernel folder", row_.fields.at("op"));
  const Program dry = row_.rehearse(chip, its.request, its.limits, its.tree);
  if (!dry.products().empty()) entry.config = dry.products().front().config();
  if (!row_.operation && !entry.config)
    entry.config = choose_config(row_.workload.problem, chip, its.request, its.limits);
  dry.bind(nullptr,
           [&](const Kernel& kernel, const Launch&) { sources_.push_back(source_of(kernel)); });
}

void Contest::compile(std::span<const Contest> contests) {
  std::set<std::string> seen;
  std::vector<std::function<void()>> jobs;
  for (const Contest& contest : contests) {
    Device& device = *contest.device_;
    for (const KernelSource& source : contest.sources_) {
      if (seen.insert(jit::fingerprint(source)).second)
        jobs.emplace_back([&] { device.load(source); });
    }
    if (device.emulated()) continue;
    for (const KernelSource& source :
         gpu_workbench_sources(contest.row_.workload.problem, device.chip())) {
      if (seen.insert(source.text).second)
        jobs.emplace_back([&, source] { jit::compile_for_gpu(source, device.chip()); });
    }
  }
  jit::parallel_for(jobs.size(), [&](std::size_t i) { jobs[i](); });
}

std::vector<Outcome> Contest::hold(const Method& method) const {
  const Problem& problem = row_.workload.problem;
  const bool timed = !device_->emulated() && row_.multiply_adds() > 0;
  const int sets = timed ? sets_for(bytes_of(row_), device_->chip()) : 1;
  std::optional<Stage> stage;
  std::optional<Fixture> own, stand_in;
  const Fixture& fixture = row_.operation ? stage.emplace(*device_, *row_.operation, sets).result()
                                          : own.emplace(*device_, row_.workload, sets);
  if (timed && std::ranges::any_of(entries_, &Outcome::in_bf16)) {
    const Workload workload = in_bf16(problem);
    stand_in.emplace(*device_, workload, sets_for(workload.problem, device_->chip()));
  }

  std::vector<Outcome> outcomes = entries_;
  std::vector<Outcome*> runners;
  std::vector<Side> sides;
  for (Outcome& entry : outcomes) {
    if (!entry.absence.empty()) continue;
    const Side side = stage          ? enter_operation(entry, *stage, method)
                      : entry.config ? enter_product(entry, fixture, method)
                      : timed        ? enter_blas(entry, stand_in ? *stand_in : fixture, method)
                                     : Side{};
    if (entry.wrong() && !still_works(*device_)) return outcomes;
    if (!side || entry.wrong()) continue;
    runners.push_back(&entry);
    sides.push_back(side);
  }
  if (!timed || outcomes.front().wrong()) return outcomes;

  stage ? stage->prepare(Pass::random) : prepare_for_timing(fixture);
  if (stand_in) prepare_for_timing(*stand_in);
  Schedule schedule = stage ? schedule_for(row_.multiply_adds()) : schedule_for(problem);
  schedule = {method.turn_ms.value_or(schedule.turn_ms), method.rounds.value_or(schedule.rounds)};
  const auto record = [&](const std::vector<Time>& times) {
    for (std::size_t i = 0; i < times.size(); ++i) {
      runners[i]->microseconds = times[i].microseconds;
      runners[i]->noise = times[i].noise;
    }
  };
  const std::vector<Time> times = time_sides(fixture, sides, schedule);
  record(times);
  if (differs_from_baseline(outcomes)) {
    // At the power cap, one place in the order can lose every time, even between equal kernels.
    std::ranges::reverse(sides);
    record(with_reversed(times, time_sides(fixture, sides, schedule)));
  }
  return outcomes;
}

}  // namespace gemmloom::tools
