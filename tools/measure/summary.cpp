#include "measure/results.hpp"

#include <nlohmann/json.hpp>

#include "measure/table.hpp"
#include "support/text.hpp"

namespace gemmloom::tools {
namespace {

std::span<const Outcome> peers_of(const Result& result) {
  return std::span(result.outcomes).subspan(1);
}

std::string status_of(const Outcome& outcome) {
  if (!outcome.verdict) return "unverified";
  return outcome.wrong() ? "WRONG" : outcome.verdict->sample > 0 ? "sample verified" : "verified";
}

/// The speedup if there is one, and otherwise what became of the peer.
std::string standing(const Outcome& ours, const Outcome& peer) {
  if (const auto ratio = speedup(ours, peer))
    return fmt::format("{:.3f}x{}", *ratio, peer.in_bf16 ? " its bf16" : "");
  return peer.verdict ? status_of(peer) : "-";
}

Table table_of_rows(const std::vector<Result>& results, bool timed) {
  Table table = {{"group", "name", "product", "result"}};
  if (timed) table[0].insert(table[0].end(), {"us", "TFLOPS"});
  for (const Outcome& peer : peers_of(results.front())) table[0].push_back(peer.contender.label);
  table[0].insert(table[0].end(), {"workspace", "config"});

  for (const Result& result : results) {
    const Outcome& ours = result.outcomes.front();
    std::vector cells = {result.row.group, result.row.name, result.row.summary(), status_of(ours)};
    if (timed) {
      const auto& time = ours.microseconds;
      cells.push_back(time ? fmt::format("{:.2f}", *time) : "-");
      cells.push_back(time ? fmt::format("{:.1f}", tflops(result.row.multiply_adds(), *time))
                           : "-");
    }
    for (const Outcome& peer : peers_of(result)) cells.push_back(standing(ours, peer));
    cells.push_back(std::to_string(ours.workspace_bytes));
    cells.push_back(ours.config ? to_string(*ours.config) : "");
    table.push_back(cells);
  }
  return table;
}

Table table_of_groups(const std::vector<GroupSummary>& groups) {
  Table table = {
      {"group", "type", "against", "geometric mean", "improved", "neutral", "regressed"}};
  for (const GroupSummary& group : groups) {
    table.push_back({group.group, group.dtype, group.peer,
                     fmt::format("{:.3f}x", group.geometric_mean), std::to_string(group.improved),
                     std::to_string(group.neutral), std::to_string(group.regressed)});
  }
  return table;
}

}  // namespace

void GroupSummary::add(double speedup, Change change) {
  ++(change == Change::improved ? improved : change == Change::neutral ? neutral : regressed);
  geometric_mean *= std::pow(speedup / geometric_mean, 1.0 / (improved + neutral + regressed));
}

GroupSummary& find_group(std::vector<GroupSummary>& groups, const SheetRow& row,
                         const std::string& peer) {
  const GroupSummary fresh{row.group, row.arithmetic(), peer};
  const auto found = std::ranges::find_if(groups, [&](const GroupSummary& group) {
    return lower_case(group.group) == lower_case(fresh.group) && group.dtype == fresh.dtype &&
           group.peer == fresh.peer;
  });
  return found == groups.end() ? groups.emplace_back(fresh) : *found;
}

Json record_of(const GroupSummary& group) {
  Json record = {{"group", group.group}, {"dtype", group.dtype}};
  if (!group.peer.empty()) record["peer"] = group.peer;
  record.update({{"geometric_mean", group.geometric_mean},
                 {"improved", group.improved},
                 {"neutral", group.neutral},
                 {"regressed", group.regressed}});
  return record;
}

std::vector<GroupSummary> summarize(const std::vector<Result>& results) {
  std::vector<GroupSummary> groups;
  for (const Result& result : results) {
    const Outcome& ours = result.outcomes.front();
    for (const Outcome& peer : peers_of(result)) {
      if (const std::optional<double> ratio = speedup(ours, peer))
        find_group(groups, result.row, peer.label()).add(*ratio, change_of(ours, peer));
    }
  }
  return groups;
}

bool has_finding(const std::vector<Result>& results) {
  return std::ranges::any_of(results, [](const Result& result) {
    return std::ranges::any_of(result.outcomes, [&](const Outcome& outcome) {
      return outcome.wrong() || (outcome.contender.baseline &&
                                 change_of(result.outcomes.front(), outcome) == Change::regressed);
    });
  });
}

std::string progress_line(const Result& result) {
  const Outcome& ours = result.outcomes.front();
  std::string line = fmt::format("{}: {}", result.row.summary(), status_of(ours));
  if (ours.wrong()) return fmt::format("{} {}", line, trouble_in(ours));
  if (ours.microseconds) line += fmt::format(", {:.2f} us", *ours.microseconds);
  for (const Outcome& peer : peers_of(result)) {
    line += fmt::format(", {} {}", peer.contender.label, standing(ours, peer));
  }
  return line;
}

std::string report(const std::vector<Result>& results, const Device& device) {
  std::string text = fmt::format("{}{}\n\n{}", device.name(),
                                 device.emulated() ? " (emulated, so there are no speeds)" : "",
                                 aligned(table_of_rows(results, !device.emulated())));
  std::string troubles;
  for (const Result& result : results) {
    for (const Outcome& outcome : result.outcomes) {
      if (trouble_in(outcome).empty()) continue;
      troubles +=
          fmt::format("{}: {}: {}\n", result.row.place, outcome.label(), trouble_in(outcome));
    }
  }
  if (!troubles.empty()) text += '\n' + troubles;
  const std::vector<GroupSummary> groups = summarize(results);
  return groups.empty() ? text : text + '\n' + aligned(table_of_groups(groups));
}

}  // namespace gemmloom::tools
