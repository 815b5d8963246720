#include "check/amd/code.hpp"

namespace gemmloom::check::amd {
namespace {

/// For each operation that may be in flight, the fewest that have joined its queue since.
using InFlight = std::map<int, int>;

/// Returns whether `into` changed.
bool merge(InFlight& into, const InFlight& from) {
  bool changed = false;
  for (const auto& [operation, later] : from) {
    const auto [entry, added] = into.try_emplace(operation, later);
    changed = changed || added || later < entry->second;
    entry->second = std::min(entry->second, later);
  }
  return changed;
}

bool needs(const Instruction& user, const Instruction& load) {
  const auto clashes = [&](Registers registers) { return registers.overlaps(load.result); };
  const bool lands_later = user.queue == load.queue;
  return std::ranges::any_of(user.operands, clashes) || (!lands_later && clashes(user.result));
}

void step(const Code& code, int at, InFlight& in_flight, Unawaited& found) {
  const Instruction& instruction = code.instructions[at];
  std::erase_if(in_flight, [&](const auto& entry) {
    return entry.second >= instruction.limit(code.instructions[entry.first].queue);
  });
  for (auto& [operation, later] : in_flight) {
    const Instruction& earlier = code.instructions[operation];
    if (needs(instruction, earlier)) found.uses[at] = operation;
    if (instruction.kind == Kind::barrier && earlier.accesses_lds()) found.barriers[at] = operation;
    if (instruction.queue == earlier.queue) ++later;
  }
  if (instruction.result.end > 0 || instruction.accesses_lds()) in_flight[at] = 0;
}

}  // namespace

Unawaited find_unawaited(const Code& code) {
  Unawaited found;
  std::map<int, InFlight> before{{0, {}}};  // at the start of each run without branches
  for (std::set<int> stale{0}; !stale.empty();) {
    int at = stale.extract(stale.begin()).value();
    InFlight in_flight = before[at];
    step(code, at, in_flight, found);
    while (code.flow[at].successors.size() == 1 && !code.joins(code.flow[at].successors[0])) {
      at = code.flow[at].successors[0];
      step(code, at, in_flight, found);
    }
    for (const int next : code.flow[at].successors) {
      const bool first = !before.contains(next);
      if (merge(before[next], in_flight) || first) stale.insert(next);
    }
  }
  return found;
}

}  // namespace gemmloom::check::amd
