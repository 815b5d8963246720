#include "check/checker.hpp"

#include "check/phases.hpp"
#include "check/shadow.hpp"

namespace gemmloom::check {
namespace {

/// All that is forgotten between launches.
struct LaunchState {
  LaunchState(const emulator::Geometry& geometry, std::span<const Region> regions,
              Findings& findings)
      : threads(geometry.threads),
        regions(regions),
        order(geometry),
        shadow(order, findings, geometry.shared_bytes),
        phases(order, findings) {}

  struct Exits {
    int lanes = 0;
    Release known;
  };

  int threads;
  std::span<const Region> regions;
  Order order;
  Shadow shadow;
  Phases phases;
  std::map<int, Exits> exits;      // by workgroup
  std::map<u64, Release> atomics;  // by address
};

class Checker final : public emulator::Observer {
 public:
  Checker(Findings& findings, Tally& tally) : findings_(findings), tally_(tally) {}

  void begin_launch(const emulator::Geometry& geometry, std::span<const Region> regions) override {
    launch_ = std::make_unique<LaunchState>(geometry, regions, findings_);
    reached_.clear();
  }

  void exit(int workgroup, int thread) override {
    auto& [lanes, known] = launch_->exits[workgroup];
    launch_->order.exit({.workgroup = workgroup, .thread = thread}, known);
    if (++lanes < launch_->threads) return;
    launch_->phases.exit(workgroup, known);
    launch_->shadow.forget(workgroup);
    launch_->exits.erase(workgroup);
  }

  void reach(const Event& event) override {
    if (reached_.emplace(event.operation, event.site.line, event.site.file).second) {
      tally_.try_emplace(statement_of(event));
    }
    if (event.operation == Operation::fence_async_proxy) launch_->order.fence_proxy(event);
    if (event.operation == Operation::wait_for_earlier_grids) {
      launch_->order.wait_for_earlier_grids(event);
    }
  }

  void release(std::span<const Event> waves, bool deserted) override {
    const Operation operation = waves.front().operation;
    if (operation == Operation::wave_sync) return launch_->order.synchronize(waves);
    std::set<Statement> statements;
    for (const Event& wave : waves) statements.insert(statement_of(wave));
    for (const Statement& statement : statements) ++tally_[statement];
    if (operation == Operation::cluster_sync) return launch_->order.cluster_sync();

    if (deserted) {
      findings_.add(Hazard::divergent_barrier,
                    "some lanes of the workgroup exit without coming to this barrier",
                    {waves.front()});
    }
    // A kernel must be right without its pacing barriers, so they order nothing.
    std::vector<Event> ordered(waves.begin(), waves.end());
    std::erase_if(ordered, [](const Event& wave) { return wave.operation != Operation::barrier; });
    launch_->order.synchronize(ordered);
  }

  Ticket begin(const Event& event) override { return launch_->order.begin(event); }
  void retire(Ticket ticket) override { launch_->order.retire(ticket); }
  void converge(int workgroup, int first_thread) override {
    launch_->order.converge({.workgroup = workgroup, .thread = first_thread});
  }

  void read(Ticket ticket, Bytes bytes) override {
    if (bytes.workgroup == Bytes::global) {
      require_earlier_grids(ticket);
      if (!is_writable(bytes)) return;
    }
    launch_->shadow.read(ticket, bytes);
  }
  void write(Ticket ticket, Bytes bytes) override {
    if (bytes.workgroup == Bytes::global) require_earlier_grids(ticket);
    launch_->shadow.write(ticket, bytes);
  }
  void atomic(Ticket ticket, u64 address, bool wrote) override {
    Order& order = launch_->order;
    Release& word = launch_->atomics[address];
    require_earlier_grids(ticket);
    order.acquire(order.event(ticket), word.share());
    // As a read, it conflicts with plain stores and not with other atomics.
    launch_->shadow.read(ticket, {Bytes::global, address, sizeof(u64)});
    if (wrote) order.release(order.event(ticket), word);
  }

  void init_mbarrier(Ticket ticket, Bytes barrier) override {
    launch_->shadow.write(ticket, barrier);
    launch_->phases.init(ticket, barrier);
  }
  void signal(Ticket ticket, Bytes barrier) override { launch_->phases.signal(ticket, barrier); }
  void end_phase(Bytes barrier) override { launch_->phases.end_phase(barrier); }
  void pass(Ticket ticket, Bytes barrier) override { launch_->phases.pass(ticket, barrier); }

 private:
  void require_earlier_grids(Ticket ticket) {
    if (launch_->order.known_to(ticket).after_earlier_grids) return;
    findings_.add(Hazard::early_global_access,
                  "global memory is touched while an earlier grid may still be running",
                  {launch_->order.event(ticket)});
  }

  [[nodiscard]] bool is_writable(Bytes bytes) const {
    return std::ranges::any_of(launch_->regions, [&](const Region& region) {
      const auto first = reinterpret_cast<u64>(region.first);
      return region.writable && first < bytes.first + bytes.count &&
             bytes.first < first + region.bytes;
    });
  }

  Findings& findings_;
  Tally& tally_;
  std::unique_ptr<LaunchState> launch_;
  std::set<std::tuple<Operation, int, const char*>> reached_;  // spares `tally_` its strings
};

}  // namespace

using emulator::Event;

void Findings::add(Hazard hazard, std::string_view message, std::initializer_list<Event> events) {
  // One fault can come up millions of times, so nothing is copied until it is known to be new.
  const auto is_this = [&](const Finding& known) {
    return known.hazard == hazard &&
           std::ranges::equal(known.parties, events, [](const auto& party, const Event& event) {
             return party.statement.matches(event.operation, event.site);
           });
  };
  if (std::ranges::any_of(findings_, is_this)) return;
  findings_.push_back(emulator::make_finding(hazard, std::string(message), events));
  if (first_only_) throw emulator::Fault(findings_.back());
}

void Findings::add(const Finding& finding) {
  const auto is_this = [&](const Finding& known) {
    return known.hazard == finding.hazard &&
           std::ranges::equal(known.parties, finding.parties, {}, &Finding::Party::statement,
                              &Finding::Party::statement);
  };
  if (std::ranges::none_of(findings_, is_this)) findings_.push_back(finding);
}

std::unique_ptr<emulator::Observer> make_checker(Findings& findings, Tally& tally) {
  return std::make_unique<Checker>(findings, tally);
}

}  // namespace gemmloom::check
