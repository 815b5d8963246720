// gemmloom check: races, deadlocks, needless barriers and bank conflicts in one kernel.
#include <nlohmann/json.hpp>

#include "check/check.hpp"
#include "cli/command.hpp"
#include "select/selector.hpp"

namespace gemmloom::tools {
namespace {

using check::BankReport;
using check::BarrierReport;
using check::Statement;

/// Sizes only choose the configuration, so by default they are ones that a GPU would be given.
constexpr int64_t choosing_extent = 4096;

Json json_of(const Statement& statement) {
  return {{"file", statement.file},
          {"line", statement.line},
          {"operation", name_of(statement.operation)}};
}

Json json_of(const check::Finding::Party& party) {
  Json site = json_of(party.statement);
  site.update({{"workgroup", party.workgroup}, {"thread", party.thread}});
  return site;
}

Json json_of(const BarrierReport::Barrier& barrier) {
  Json site = json_of(barrier.statement);
  site["per_k_tile"] = barrier.per_k_tile;
  return site;
}

Json json_of(const check::BankCost& cost) {
  return {{"accesses", cost.accesses},
          {"phases", cost.phases},
          {"conflicts", cost.conflicts},
          {"ways", cost.ways}};
}

Json json_of(const BankReport::Line& line) {
  Json site = json_of(line.statement);
  site["bytes"] = line.bytes;
  site.update(json_of(line.cost));
  return site;
}

Json json_of(const check::Report::Found& found);

template <class T>
Json json_of(const std::vector<T>& items) {
  Json all = Json::array();
  for (const T& item : items) all.push_back(json_of(item));
  return all;
}

Json json_of(const check::Report::Found& found) {
  return {{"kind", name_of(found.finding.hazard)},
          {"message", found.finding.message},
          {"k_tiles", found.k_tiles},
          {"sites", json_of(found.finding.parties)}};
}

Json json_of(const BarrierReport& review) {
  return {{"per_k_tile", check::per_k_tile(review.safety)},
          {"pacing_per_k_tile", check::per_k_tile(review.pacing)},
          {"safety", json_of(review.safety)},
          {"pacing", json_of(review.pacing)},
          {"needless", json_of(review.needless)}};
}

Json json_of(const BankReport& banks) {
  Json all = json_of(banks.total);
  all["sites"] = json_of(banks.lines);
  return all;
}

void print(const BankReport& banks, const detail::Spec& spec) {
  fmt::print("\nLDS bank conflicts: {} cycles on top of {}, in one tile of {} K tiles\n",
             banks.total.conflicts, banks.total.phases, check::most_k_tiles(spec));
  for (const auto& [statement, bytes, cost] : banks.lines) {
    fmt::print("  {:>6}  up to {}-way  {} of {} bytes\n", cost.conflicts, cost.ways,
               to_string(statement), bytes);
  }
}

void print_barriers(std::string_view title, const std::vector<BarrierReport::Barrier>& barriers) {
  fmt::print("\n{} per K tile: {:.3g}\n", title, check::per_k_tile(barriers));
  for (const auto& [statement, rate] : barriers) {
    fmt::print("  {:>4.3g}  {}:{}\n", rate, statement.file, statement.line);
  }
}

void print(const BarrierReport& review) {
  print_barriers("Barriers", review.safety);
  if (!review.pacing.empty()) print_barriers("Pacing barriers", review.pacing);
  if (review.needless.empty()) fmt::print("\nNo barrier is needless.\n");
  for (const std::vector<Statement>& set : review.needless) {
    fmt::print("\nNeedless: removing {} leaves no race\n",
               set.size() == 1 ? "this barrier" : "any one of these barriers");
    for (const Statement& statement : set) fmt::print("  {}:{}\n", statement.file, statement.line);
  }
}

void print(const check::Report& report, const detail::Spec& spec) {
  for (const auto& [finding, k_tiles] : report.findings) {
    fmt::print("\nAt {} K tile{}, {}\n", k_tiles, k_tiles == 1 ? "" : "s", to_string(finding));
  }
  if (report.findings.empty()) {
    fmt::print("No findings at {} to {} K tiles.\n", spec.stages_scales() ? 1 : 0,
               check::most_k_tiles(spec));
  }
}

class Check final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"--barriers", "Also count the barriers, and name each one that could go", &barriers_}};
  }

  Exit run(const SharedFlags& shared) override {
    const Chip& chip = shared.device().chip();
    const Workload workload = shared.workload(choosing_extent);
    const Problem& problem = workload.problem;
    const check::Subject subject{chip, problem,
                                 choose_config(problem, chip, shared.request(), workload.limits),
                                 shared.tree()};
    const std::string config = to_string(subject.config);
    if (!shared.json) fmt::print("Checking {} on the CPU emulator of {}\n", config, chip.name);

    const check::Report report = check::check(subject);
    std::optional<BarrierReport> review;
    if (barriers_ && report.findings.empty()) review = check::review_barriers(subject, report);
    std::optional<BankReport> banks;
    if (is_amd(chip.target) && report.findings.empty())
      banks = check::count_bank_conflicts(subject);
    const bool clean = report.findings.empty() && (!review || review->needless.empty());

    if (shared.json) {
      print_json({{"chip", chip.name},
                  {"config", config},
                  {"most_k_tiles", check::most_k_tiles(subject.config.spec)},
                  {"clean", clean},
                  {"findings", json_of(report.findings)},
                  {"banks", banks ? json_of(*banks) : Json()},
                  {"barriers", review ? json_of(*review) : Json()}});
    } else {
      print(report, subject.config.spec);
      if (banks) print(*banks, subject.config.spec);
      if (review) print(*review);
      if (barriers_ && !review) fmt::print("\nBarriers are reviewed once there is no finding.\n");
    }
    return clean ? Exit::good : Exit::finding;
  }

 private:
  bool barriers_ = false;
};

}  // namespace

std::unique_ptr<Command> make_check() { return std::make_unique<Check>(); }

}  // namespace gemmloom::tools
