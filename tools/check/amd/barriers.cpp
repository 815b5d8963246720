#include "check/amd/barriers.hpp"

namespace gemmloom::check::amd {
namespace {

/// For each barrier or exit, the most copies that may be in flight there.
using Stops = std::map<int, int>;

void raise(Stops& stops, int at, int copies) { stops[at] = std::max(stops[at], copies); }

/// Whether it changes which lanes run. Many instructions only read `exec`.
bool writes_exec(const Instruction& instruction) {
  const std::string_view text = instruction.text;
  const std::string_view opcode = text.substr(0, text.find(' '));
  return opcode.starts_with("v_cmpx_") || opcode.find("_saveexec_") != std::string_view::npos ||
         (!opcode.starts_with("s_cmp") && text.substr(opcode.size()).starts_with(" exec"));
}

/// Whether it starts an arm of an `if`. An OR or a move brings lanes back instead.
bool turns_lanes_off(const Instruction& instruction) {
  return writes_exec(instruction) && !instruction.text.starts_with("s_or_") &&
         !instruction.text.starts_with("s_mov_");
}

/// Where a lane that `mask` turns off comes back, if it thereby misses some LDS access. The
/// compiler puts no branch round a short arm.
std::optional<int> end_of_masked_accesses(const Code& code, int mask) {
  if (!turns_lanes_off(code.instructions[mask])) return std::nullopt;
  bool accesses = false;
  for (int at = mask + 1; at < std::ssize(code.instructions); ++at) {
    const Instruction& instruction = code.instructions[at];
    if (code.flow[at].successors != std::vector{at + 1} || instruction.kind == Kind::barrier) break;
    if (writes_exec(instruction)) return accesses ? std::optional(at) : std::nullopt;
    accesses = accesses || instruction.accesses_lds();
  }
  return std::nullopt;
}

/// Where the paths from `barrier` that have the interval's traffic end. Each end has the most
/// copies that the waits on the way allow, however many there were at the start.
Stops search(const Code& code, int barrier, const Interval& interval) {
  const Traffic wanted = interval.traffic;
  struct Walker {
    int at;
    Traffic traffic;
    int allowed;
  };
  Stops stops;
  std::map<std::pair<int, Traffic>, int> seen;
  for (std::vector<Walker> pending{{barrier + 1, {}, unlimited}}; !pending.empty();) {
    auto [at, traffic, allowed] = pending.back();
    pending.pop_back();
    if (at == std::ssize(code.instructions)) continue;
    if (code.joins(at)) {
      const auto [entry, first] = seen.try_emplace({at, traffic}, allowed);
      if (!first && allowed <= entry->second) continue;
      entry->second = allowed;
    }
    const Instruction& instruction = code.instructions[at];
    if (instruction.kind == Kind::barrier || instruction.kind == Kind::end) {
      if (interval.last_reads) traffic.read_bytes = wanted.read_bytes;
      if (traffic == wanted) raise(stops, at, allowed);
      continue;
    }
    const int copies = instruction.kind == Kind::copy_to_lds ? 1 : 0;
    (instruction.kind == Kind::lds_read ? traffic.read_bytes : traffic.written_bytes) +=
        instruction.lds_bytes;
    traffic.copies += copies;
    allowed = std::min(allowed + copies, instruction.limit(Queue::vector));
    if (traffic.read_bytes > wanted.read_bytes || traffic.written_bytes > wanted.written_bytes ||
        traffic.copies > wanted.copies) {
      continue;
    }
    for (const int next : code.flow[at].successors) pending.push_back({next, traffic, allowed});
    if (const auto back = end_of_masked_accesses(code, at))
      pending.push_back({*back, traffic, allowed});
  }
  return stops;
}

class Matcher {
 public:
  explicit Matcher(const Code& code) : code_(code) {}

  void match(const Trace& trace) {
    if (const auto route = route_of(trace)) count_copies(trace, *route);
  }

  Matching matching;

 private:
  /// For the start, and then for the end of each interval, the places where the wave may be.
  using Route = std::vector<std::set<int>>;

  const Stops& stops_after(int barrier, const Interval& interval) {
    const auto [entry, first] = searched_.try_emplace({barrier, interval});
    if (first) entry->second = search(code_, barrier, interval);
    return entry->second;
  }

  std::optional<Route> route_of(const Trace& trace) {
    Route route{{kernel_start}};
    for (const Interval& interval : trace) {
      const bool last = &interval == &trace.back();
      std::set<int> reached;
      for (const int from : route.back()) {
        for (const auto& [to, allowed] : stops_after(from, interval)) {
          if ((code_.instructions[to].kind == Kind::end) == last) reached.insert(to);
        }
      }
      if (reached.empty()) {
        if (!matching.mismatch) matching.mismatch = {route.back(), interval.traffic, last};
        return std::nullopt;
      }
      route.push_back(std::move(reached));
    }
    // Only places from which the rest of the trace can be followed count.
    for (std::size_t i = trace.size(); i-- > 0;) {
      std::erase_if(route[i], [&](int from) {
        return std::ranges::none_of(stops_after(from, trace[i]), [&](const auto& stop) {
          return route[i + 1].contains(stop.first);
        });
      });
    }
    return route;
  }

  void count_copies(const Trace& trace, const Route& route) {
    Stops in_flight{{kernel_start, 0}};
    for (std::size_t i = 0; i + 1 < trace.size(); ++i) {
      const Interval& interval = trace[i];
      for (const auto& [from, copies] : std::exchange(in_flight, {})) {
        for (const auto& [to, allowed] : stops_after(from, interval)) {
          if (!route[i + 1].contains(to)) continue;
          raise(in_flight, to, std::min(copies + interval.traffic.copies, allowed));
        }
      }
      for (const auto& [barrier, copies] : in_flight) {
        matching.most_copies_in_flight = std::max(matching.most_copies_in_flight, copies);
        if (copies > interval.copies_in_flight) {
          matching.excess_copies.insert({barrier, {copies, interval.copies_in_flight}});
        }
      }
    }
  }

  const Code& code_;
  std::map<std::pair<int, Interval>, Stops> searched_;
};

}  // namespace

Matching match_traces(const Code& code, const std::set<Trace>& traces) {
  Matcher matcher(code);
  for (const Trace& trace : traces) matcher.match(trace);
  return matcher.matching;
}

std::vector<int> find_broken_barriers(const Code& code) {
  std::vector<int> broken;
  for (int signal = 0; signal < std::ssize(code.instructions); ++signal) {
    if (!code.instructions[signal].text.starts_with("s_barrier_signal")) continue;
    const auto harmless = [&](int at) {
      const Instruction& instruction = code.instructions[at];
      return code.flow[at].successors == std::vector{at + 1} && !instruction.accesses_lds() &&
             instruction.kind != Kind::barrier && instruction.kind != Kind::barrier_end;
    };
    int at = std::min(signal + 1, static_cast<int>(code.instructions.size()) - 1);
    while (harmless(at)) ++at;
    if (code.instructions[at].kind != Kind::barrier_end) broken.push_back(signal);
  }
  return broken;
}

}  // namespace gemmloom::check::amd
