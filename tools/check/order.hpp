// Happens-before in one launch: which operations each lane knows to have ended.
#pragma once

#include "backend/emulator/events.hpp"
#include "check/clock.hpp"

namespace gemmloom::check {

using emulator::Bytes;
using emulator::Event;
using emulator::Operation;
using emulator::Ticket;

inline bool is_asynchronous(Operation operation) {
  return operation == Operation::copy_async || operation == Operation::copy_to_lanes ||
         operation == Operation::send || operation == Operation::tensor_load ||
         operation == Operation::tensor_store || operation == Operation::group_multiply;
}

template <class Change>
SharedClock changed(Clock clock, Change&& change) {
  change(clock);
  return std::make_shared<const Clock>(std::move(clock));
}

/// What lanes have released, for others to acquire.
class Release {
 public:
  [[nodiscard]] const Clock& clock() const { return clock_; }
  void raise(Stamp stamp) { clock_.raise(stamp.agent, {stamp.time}); }
  [[nodiscard]] SharedClock share() const { return std::make_shared<const Clock>(clock_); }

 private:
  friend class Order;
  Clock clock_;
  SharedClock merged_last_;
};

class Order {
 public:
  explicit Order(const emulator::Geometry& geometry)
      : geometry_(geometry),
        workgroups_(geometry.workgroups),
        nothing_(std::make_shared<const Clock>()),
        earlier_grids_(changed({}, [](Clock& clock) { clock.after_earlier_grids = true; })) {}

  u32 new_agent() { return agents_++; }

  Ticket begin(const Event& event) {
    Lane& own = lane(event);
    // Plain reads from one line at one time cannot be told apart, and most operations are these.
    if (own.newest && event.operation == Operation::load) {
      const Record& last = operations_[*own.newest];
      if (last.event.operation == event.operation && last.event.site.line == event.site.line &&
          last.event.site.file == event.site.file && last.end.time == own.own.time) {
        return *own.newest;
      }
    }
    Record record{event, {}, {}, cluster_syncs_};
    if (!is_asynchronous(event.operation)) record.end = {own.agent, own.own.time};
    if (event.operation == Operation::mbarrier_wait) record.end_in_wave = wave(event);
    own.newest = operations_.size();
    operations_.push_back(record);
    return *own.newest;
  }

  [[nodiscard]] const Event& event(Ticket ticket) const { return operations_[ticket].event; }
  /// The operation's own lane, or for a wgmma its wave, has waited for it.
  void retire(Ticket ticket) {
    Record& record = operations_[ticket];
    const Lane& own = lane(record.event);
    record.end = record.event.operation == Operation::group_multiply
                     ? wave(record.event)
                     : Stamp{own.agent, own.own.time};
  }

  /// If it is asynchronous, the operation ends with an mbarrier's phase.
  void end_with(Ticket ticket, Stamp phase) {
    if (is_asynchronous(event(ticket).operation)) operations_[ticket].end = phase;
  }

  /// Whether `earlier` is known to have ended when `later`, the newest of its lane, begins.
  [[nodiscard]] bool precedes(Ticket earlier, Ticket later) const {
    const Stamp end = operations_[earlier].end;
    const Lane& own = lane_of(later);
    return end.agent == own.agent ? end.time <= own.own.time : own.known->covers(end);
  }

  /// Whether a proxy fence also lies between the two.
  [[nodiscard]] bool precedes_with_fence(Ticket earlier, Ticket later) const {
    const Stamp end = operations_[earlier].end;
    const Lane& own = lane_of(later);
    return (end.agent == own.agent && end.time <= own.own.fenced) ||
           end.time <= own.known->of(end.agent).fenced;
  }

  [[nodiscard]] bool precedes(Ticket earlier, const Release& release) const {
    const Record& record = operations_[earlier];
    return release.clock().covers(record.end) || release.clock().covers(record.end_in_wave);
  }

  /// A cluster_sync orders no data, but it does order the set-up and the end of mbarriers.
  [[nodiscard]] bool precedes_cluster_sync(Ticket ticket) const {
    return operations_[ticket].cluster_syncs < cluster_syncs_;
  }
  /// What the lane of `ticket` knows of others.
  [[nodiscard]] const Clock& known_to(Ticket ticket) const { return *lane_of(ticket).known; }

  void release(const Event& by, Release& into) { release(lane(by), into); }
  void acquire(const Event& by, const SharedClock& clock) { acquire(lane(by), clock); }
  /// Each lane of these waves learns what all the others know.
  void synchronize(std::span<const Event> waves) {
    const auto for_each_lane = [&](const auto& visit) {
      for (const Event& wave : waves) {
        for (Lane& member : lanes_of_wave(wave)) {
          if (member.known) visit(member);
        }
      }
    };
    Release all;
    for_each_lane([&](Lane& member) { release(member, all); });
    const SharedClock known = all.share();
    for_each_lane([&](Lane& member) { member.known = known; });
  }

  /// The wave's lanes learn of its retired wgmmas, and of each other's waits, but of no access.
  void converge(const Event& wave) {
    Stamp& next = this->wave(wave);
    Release reached;
    reached.raise(next);
    ++next.time;
    const SharedClock clock = reached.share();
    for (Lane& member : lanes_of_wave(wave)) acquire(member, clock);
  }

  void cluster_sync() { ++cluster_syncs_; }
  void fence_proxy(const Event& by) {
    Lane& own = lane(by);
    own.own.fenced = own.own.time++;
    if (fenced_.from != own.known) {
      fenced_ = {own.known, nullptr, changed(*own.known, [](Clock& clock) { clock.fence(); })};
    }
    own.known = fenced_.result;
  }

  void wait_for_earlier_grids(const Event& by) {
    if (!lane(by).known->after_earlier_grids) acquire(by, earlier_grids_);
  }

  /// Releases all that the lane knows into `into`. It takes part in nothing more.
  void exit(const Event& by, Release& into) {
    release(by, into);
    lane(by).known = nullptr;
  }

 private:
  struct Lane {
    u32 agent = 0;
    Clock::Entry own{1, 0};
    SharedClock known;  // null after its exit
    std::optional<Ticket> newest{};
  };
  struct Workgroup {
    std::vector<Lane> lanes;
    std::vector<Stamp> waves;  // each at its next convergence
  };
  struct Record {
    Event event;
    Stamp end;
    Stamp end_in_wave;
    u32 cluster_syncs;
  };
  /// The last result of a change to clocks, which the next lanes are likely to want too.
  struct Memo {
    SharedClock from, with, result;
  };

  Workgroup& workgroup(int index) {
    Workgroup& group = workgroups_[index];
    if (!group.lanes.empty()) return group;
    for (int thread = 0; thread < geometry_.threads; ++thread) {
      if (thread % geometry_.wave_size() == 0) group.waves.push_back({new_agent(), 1});
      group.lanes.push_back({.agent = new_agent(), .known = nothing_});
    }
    return group;
  }

  Lane& lane(const Event& event) { return workgroup(event.workgroup).lanes[event.thread]; }
  [[nodiscard]] const Lane& lane_of(Ticket ticket) const {
    return workgroups_[event(ticket).workgroup].lanes[event(ticket).thread];
  }

  Stamp& wave(const Event& event) {
    return workgroup(event.workgroup).waves[event.thread / geometry_.wave_size()];
  }

  std::span<Lane> lanes_of_wave(const Event& event) {
    const int first = event.thread / geometry_.wave_size() * geometry_.wave_size();
    return std::span(workgroup(event.workgroup).lanes)
        .subspan(first, std::min(geometry_.wave_size(), geometry_.threads - first));
  }

  static void release(Lane& lane, Release& into) {
    if (into.merged_last_ != lane.known) {
      into.clock_.merge(*lane.known);
      into.merged_last_ = lane.known;
    }
    into.clock_.raise(lane.agent, lane.own);
    ++lane.own.time;
  }

  void acquire(Lane& lane, const SharedClock& clock) {
    if (acquired_.from != lane.known || acquired_.with != clock) {
      acquired_ = {lane.known, clock, changed(*lane.known, [&](Clock& own) { own.merge(*clock); })};
    }
    lane.known = acquired_.result;
  }

  emulator::Geometry geometry_;
  std::vector<Workgroup> workgroups_;
  std::vector<Record> operations_;
  u32 agents_ = 0;
  u32 cluster_syncs_ = 0;
  SharedClock nothing_, earlier_grids_;
  Memo acquired_, fenced_;
};

}  // namespace gemmloom::check
