// Happens-before in one launch: which operations each lane knows to have ended.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/emulator/events.hpp"
#include "check/clock.hpp"

namespace gemmloom::check {

using emulator::Bytes;
using emulator::Event;
using emulator::Operation;
using emulator::Ticket;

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
  explicit Order(const emulator::Geometry& geometry);

  u32 new_agent() { return agents_++; }

  Ticket begin(const Event& event);
  [[nodiscard]] const Event& event(Ticket ticket) const { return operations_[ticket].event; }
  /// The operation's own lane, or for a wgmma its wave, has waited for it.
  void retire(Ticket ticket);
  /// If it is asynchronous, the operation ends with an mbarrier's phase.
  void end_with(Ticket ticket, Stamp phase);

  /// Whether `earlier` is known to have ended when `later`, the newest of its lane, begins.
  [[nodiscard]] bool precedes(Ticket earlier, Ticket later) const;
  /// Whether a proxy fence also lies between the two.
  [[nodiscard]] bool precedes_with_fence(Ticket earlier, Ticket later) const;
  [[nodiscard]] bool precedes(Ticket earlier, const Release& release) const;
  /// A cluster_sync orders no data, but it does order the set-up and the end of mbarriers.
  [[nodiscard]] bool precedes_cluster_sync(Ticket ticket) const {
    return operations_[ticket].cluster_syncs < cluster_syncs_;
  }
  /// What the lane of `ticket` knows of others.
  [[nodiscard]] const Clock& known_to(Ticket ticket) const;

  void release(const Event& by, Release& into);
  void acquire(const Event& by, const SharedClock& clock);
  /// Each lane of these waves learns what all the others know.
  void synchronize(std::span<const Event> waves);
  /// The wave's lanes learn of its retired wgmmas, and of each other's waits, but of no access.
  void converge(const Event& wave);
  void cluster_sync() { ++cluster_syncs_; }
  void fence_proxy(const Event& by);
  void wait_for_earlier_grids(const Event& by);
  /// Releases all that the lane knows into `into`. It takes part in nothing more.
  void exit(const Event& by, Release& into);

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

  Workgroup& workgroup(int index);
  Lane& lane(const Event& event) { return workgroup(event.workgroup).lanes[event.thread]; }
  [[nodiscard]] const Lane& lane_of(Ticket ticket) const;
  Stamp& wave(const Event& event);
  std::span<Lane> lanes_of_wave(const Event& event);
  static void release(Lane& lane, Release& into);
  void acquire(Lane& lane, const SharedClock& clock);

  emulator::Geometry geometry_;
  std::vector<Workgroup> workgroups_;
  std::vector<Record> operations_;
  u32 agents_ = 0;
  u32 cluster_syncs_ = 0;
  SharedClock nothing_, earlier_grids_;
  Memo acquired_, fenced_;
};

}  // namespace gemmloom::check
