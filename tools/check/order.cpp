#include "check/order.hpp"

namespace gemmloom::check {
namespace {

bool is_asynchronous(Operation operation) {
  return operation == Operation::copy_async || operation == Operation::copy_to_lanes ||
         operation == Operation::send || operation == Operation::tensor_load ||
         operation == Operation::tensor_store || operation == Operation::group_multiply;
}

template <class Change>
SharedClock changed(Clock clock, Change&& change) {
  change(clock);
  return std::make_shared<const Clock>(std::move(clock));
}

}  // namespace

Order::Order(const emulator::Geometry& geometry)
    : geometry_(geometry),
      workgroups_(geometry.workgroups),
      nothing_(std::make_shared<const Clock>()),
      earlier_grids_(changed({}, [](Clock& clock) { clock.after_earlier_grids = true; })) {}

Order::Workgroup& Order::workgroup(int index) {
  Workgroup& group = workgroups_[index];
  if (!group.lanes.empty()) return group;
  for (int thread = 0; thread < geometry_.threads; ++thread) {
    if (thread % geometry_.wave_size() == 0) group.waves.push_back({new_agent(), 1});
    group.lanes.push_back({.agent = new_agent(), .known = nothing_});
  }
  return group;
}

const Order::Lane& Order::lane_of(Ticket ticket) const {
  return workgroups_[event(ticket).workgroup].lanes[event(ticket).thread];
}

Stamp& Order::wave(const Event& event) {
  return workgroup(event.workgroup).waves[event.thread / geometry_.wave_size()];
}

std::span<Order::Lane> Order::lanes_of_wave(const Event& event) {
  const int first = event.thread / geometry_.wave_size() * geometry_.wave_size();
  return std::span(workgroup(event.workgroup).lanes)
      .subspan(first, std::min(geometry_.wave_size(), geometry_.threads - first));
}

Ticket Order::begin(const Event& event) {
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

void Order::retire(Ticket ticket) {
  Record& record = operations_[ticket];
  const Lane& own = lane(record.event);
  record.end = record.event.operation == Operation::group_multiply ? wave(record.event)
                                                                   : Stamp{own.agent, own.own.time};
}

void Order::end_with(Ticket ticket, Stamp phase) {
  if (is_asynchronous(event(ticket).operation)) operations_[ticket].end = phase;
}

bool Order::precedes(Ticket earlier, Ticket later) const {
  const Stamp end = operations_[earlier].end;
  const Lane& own = lane_of(later);
  return end.agent == own.agent ? end.time <= own.own.time : own.known->covers(end);
}

bool Order::precedes_with_fence(Ticket earlier, Ticket later) const {
  const Stamp end = operations_[earlier].end;
  const Lane& own = lane_of(later);
  return (end.agent == own.agent && end.time <= own.own.fenced) ||
         end.time <= own.known->of(end.agent).fenced;
}

bool Order::precedes(Ticket earlier, const Release& release) const {
  const Record& record = operations_[earlier];
  return release.clock().covers(record.end) || release.clock().covers(record.end_in_wave);
}

const Clock& Order::known_to(Ticket ticket) const { return *lane_of(ticket).known; }

void Order::release(Lane& lane, Release& into) {
  if (into.merged_last_ != lane.known) {
    into.clock_.merge(*lane.known);
    into.merged_last_ = lane.known;
  }
  into.clock_.raise(lane.agent, lane.own);
  ++lane.own.time;
}

void Order::release(const Event& by, Release& into) { release(lane(by), into); }

void Order::acquire(Lane& lane, const SharedClock& clock) {
  if (acquired_.from != lane.known || acquired_.with != clock) {
    acquired_ = {lane.known, clock, changed(*lane.known, [&](Clock& own) { own.merge(*clock); })};
  }
  lane.known = acquired_.result;
}

void Order::acquire(const Event& by, const SharedClock& clock) { acquire(lane(by), clock); }

void Order::synchronize(std::span<const Event> waves) {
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

void Order::converge(const Event& wave) {
  Stamp& next = this->wave(wave);
  Release reached;
  reached.raise(next);
  ++next.time;
  const SharedClock clock = reached.share();
  for (Lane& member : lanes_of_wave(wave)) acquire(member, clock);
}

void Order::fence_proxy(const Event& by) {
  Lane& own = lane(by);
  own.own.fenced = own.own.time++;
  if (fenced_.from != own.known) {
    fenced_ = {own.known, nullptr, changed(*own.known, [](Clock& clock) { clock.fence(); })};
  }
  own.known = fenced_.result;
}

void Order::wait_for_earlier_grids(const Event& by) {
  if (!lane(by).known->after_earlier_grids) acquire(by, earlier_grids_);
}

void Order::exit(const Event& by, Release& into) {
  release(by, into);
  lane(by).known = nullptr;
}

}  // namespace gemmloom::check
