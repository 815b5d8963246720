#include "verify/operation.hpp"

#include "backend/dry_run.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

using plain::Index;
using plain::Tally;

/// The host's reference stops at about this many multiply-adds, though not below `least_sample`
/// elements or `least_runs` runs.
constexpr double reference_budget = 0x1p26;
constexpr Index least_sample = 256, least_runs = 4;

/// From one set to the next. Each starts with its guard.
Index pitch_of(const Array& array) {
  return (array.count * element_bytes(array.dtype) / guard_bytes + 2) * guard_bytes;
}

/// All the runs, or one drawn from each of equal stretches, with the first and the last.
std::vector<Index> sample_of(const Operation& operation, Index runs) {
  const double share = std::min(1.0, reference_budget / std::max(operation.multiply_adds, 1.0));
  const Index count =
      std::min(runs, std::max({static_cast<Index>(share * static_cast<double>(runs)),
                               least_sample / operation.run_length, least_runs}));
  const auto start = [&](Index i) { return i * (runs / count) + std::min(i, runs % count); };
  std::vector<Index> sample(count);
  for (Index i = 1; i < count; ++i) {
    sample[i] = start(i) + static_cast<Index>(plain::scramble(i) % (start(i + 1) - start(i)));
  }
  if (count > 0) sample.back() = runs - 1;
  return sample;
}

plain::Place place_of(const plain::Matrix& d, Index element) {
  const Index line = element / d.columns;
  return {line / d.rows, line % d.rows, element % d.columns};
}

}  // namespace

double Operation::bytes() const {
  double total = 0;
  for (const Workload& part : parts) total += operand_bytes(part.problem);
  for (const Array& array : arrays) total += static_cast<double>(pitch_of(array));
  return total;
}

Stage::Stage(Device& device, const Operation& operation, int sets) : operation_(&operation) {
  if (device.emulated()) require_host_memory(operation.bytes() * sets);
  for (const Workload& part : operation.parts) parts_.emplace_back(device, part, sets);
  for (const Array& array : operation.arrays) {
    arrays_.push_back(allocate_poisoned(device, pitch_of(array) * sets + guard_bytes));
  }
}

View Stage::array(std::size_t index, int set) const {
  const Array& of = operation_->arrays.at(index);
  return {
      arrays_[index].get() + pitch_of(of) * set + guard_bytes, of.dtype, 1, of.count, of.count, 1};
}

Program Stage::bind(int set, const std::string& request, const Limits& limits) const {
  Program program(device(), limits.max_sms);
  operation_->bind(program, *this, set,
                   {.precision = result().workload().problem.precision,
                    .config = request,
                    .batch_invariant = limits.batch_invariant,
                    .max_sms = limits.max_sms,
                    // The commands apply their limit to the whole operation.
                    .emulator_limit = std::numeric_limits<int64_t>::max()});
  return program;
}

void Stage::prepare(Pass pass) const {
  for (const Fixture& fixture : parts_) {
    tools::prepare(fixture, pass);
    fixture.replicate();
  }
  const auto workbench = workbench_for(device(), Reference::device);
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    const Array& of = operation_->arrays[i];
    const Index bytes = of.count * element_bytes(of.dtype);
    if (bytes == 0) continue;
    if (of.indices) {
      device().copy(array(i).data, of.indices().data(), bytes);
    } else {
      const plain::Data data = pass == Pass::exact ? plain::Data::integers : plain::Data::normal;
      workbench->fill({matrix_of(array(i)), data, 100 + i, of.spread});
    }
    for (int set = 1; set < result().sets(); ++set) {
      device().copy(array(i, set).data, array(i).data, bytes);
    }
  }
}

Stage Stage::on_host() const {
  if (device().emulated()) return *this;
  Stage host(open_device({}, /*emulate=*/true), *operation_);
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    for (std::size_t number = 0; static_cast<Role>(number) < Role::preshuffled_b; ++number) {
      const std::span<std::byte> from = parts_[i].buffer(static_cast<Role>(number));
      if (from.empty()) continue;
      device().copy(host.parts_[i].buffer(static_cast<Role>(number)).data(), from.data(),
                    from.size());
    }
  }
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    device().copy(host.arrays_[i].get(), arrays_[i].get(), pitch_of(operation_->arrays[i]));
  }
  return host;
}

Verdict Stage::judge(Pass pass, Reference reference) const {
  const Operation& operation = *operation_;
  if (!operation.reference) {
    Verdict worst;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Verdict verdict = judge_pass(parts_[i], pass, reference);
      if (!verdict.passed()) return {"in product " + std::to_string(i) + ", " + verdict.failure};
      worst.relative_error = std::max(worst.relative_error, verdict.relative_error);
    }
    return worst;
  }

  const Stage host = on_host();
  Workload deep = result().workload();
  deep.problem.k = operation.terms;
  const plain::Tolerance usual = tolerance_for(deep, pass);
  const plain::Comparison given = comparison_of(host.result(), pass);
  const plain::Matrix& d = given.d;
  const Index length = operation.run_length;
  const std::vector<Index> sample = sample_of(operation, d.count() / length);
  const Index judged = std::ssize(sample) * length;
  Tally tally = for_each(std::ssize(sample), 1, [&](Index i, Tally& found) {
    plain::Comparison task = given;
    Index element = sample[i] * length;
    for (const Sum& sum : operation.reference(host, sample[i])) {
      const double noise = std::abs(task.alpha) * sum.noise;
      task.tolerance = usual;
      task.tolerance.element += outlier * noise;
      task.tolerance.typical += (1 + outlier / std::sqrt(static_cast<double>(judged))) * noise;
      found.add(plain::judge(task, place_of(d, element++), sum.value, 0));
    }
  });
  if (tally.wrong == 0 && judged < d.count()) {
    // The result is dense, and what was never written is still a NaN.
    const Tally unwritten = for_each(d.count(), 1 << 16, [&](Index i, Tally& found) {
      found.wrong += plain::is_nan(d.load(i)) ? 1 : 0;
    });
    if (unwritten.wrong != 0) {
      return {std::to_string(unwritten.wrong) + " elements are NaN, or were not written"};
    }
  }
  Verdict verdict = judge_pass(result(), pass, tally);
  if (judged < d.count()) verdict.sample = judged;
  return verdict;
}

Verdict Stage::verify(const Program& call, Reference reference) const {
  const auto run = with_guarded_workspace(device(), call.workspace_bytes());
  Verdict verdict;
  for (const Pass pass : {Pass::exact, Pass::random}) {
    if (pass == Pass::exact && !operation_->exact_on_integers) continue;
    prepare(pass);
    try {
      run([&](void* workspace) { call.queue(nullptr, workspace); });
    } catch (const Error& error) {
      return {std::string("the operation failed: ") + error.what()};
    }
    verdict = judge(pass, reference);
    if (!verdict.passed()) break;
  }
  return verdict;
}

Program rehearse(const Operation& operation, const Chip& chip, const std::string& request,
                 const Limits& limits) {
  return Stage(dry_run(chip), operation).bind(0, request, limits);
}

}  // namespace gemmloom::tools
