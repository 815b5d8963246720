// The lanes of one cluster: which of them runs, which wait, and how they meet.
#pragma once

#include <deque>
#include <exception>

#include "backend/emulator/events.hpp"
#include "backend/emulator/fibre.hpp"

namespace gemmloom::emulator {

constexpr int waves_per_group = 4;

struct Lane {
  Event event;    // its latest operation
  int index = 0;  // in the cluster
  int rank = 0;   // of its workgroup in the cluster
  int wave = 0;   // in the cluster
  int group = 0;  // in the cluster
  bool exited = false;
  bool leads = false;               // an exit left it to finish its team's operation
  const void* arguments = nullptr;  // of the collective operation that it is in
  Context* context = nullptr;

  template <class Arguments>
  [[nodiscard]] const Arguments& given() const {
    return *static_cast<const Arguments*>(arguments);
  }
};

/// A wave or a warpgroup.
struct Team {
  std::span<Lane> lanes;
  int live = 0;
  int arrived = 0;
  Lane* first = nullptr;  // to arrive
};

constexpr int operations_per_turn = 1 << 20;

constexpr int most_quiet_turns = 16;

/// Whether all lanes must come to it by the same instruction, as PTX's .aligned demands.
inline bool is_aligned(Operation operation) {
  return operation != Operation::wave_sync && operation != Operation::wave_broadcast &&
         operation != Operation::cluster_sync;
}

inline bool same_line(Site a, Site b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

/// Deals each workgroup's lanes into teams of `size`, and notes each lane's team in `number`.
inline std::vector<Team> form_teams(std::span<Lane> lanes, int threads, int size,
                                    int Lane::*number) {
  std::vector<Team> teams;
  for (Lane& lane : lanes) {
    if (lane.event.thread % size == 0) {
      const int count = std::min(size, threads - lane.event.thread);
      teams.push_back({lanes.subspan(lane.index, count), count});
    }
    lane.*number = static_cast<int>(teams.size()) - 1;
  }
  return teams;
}

class Lanes {
 public:
  Lanes(const Geometry& geometry, int first_workgroup, std::optional<u64> most_operations)
      : lanes_(static_cast<std::size_t>(geometry.cluster_size) * geometry.threads),
        live_lanes_(geometry.cluster_size, geometry.threads),
        live_waves_(geometry.cluster_size, ceil_div(geometry.threads, geometry.wave_size())),
        turn_left_(operations_per_turn),
        most_operations_(most_operations) {
    for (int index = 0; Lane & lane : lanes_) {
      lane.index = index++;
      lane.rank = lane.index / geometry.threads;
      lane.event.workgroup = first_workgroup + lane.rank;
      lane.event.thread = lane.index % geometry.threads;
    }
    waves_ = form_teams(lanes_, geometry.threads, geometry.wave_size(), &Lane::wave);
    groups_ =
        form_teams(lanes_, geometry.threads, waves_per_group * geometry.wave_size(), &Lane::group);
  }

  /// Runs `body` on every lane, and `after_exit` as each returns, until none can go on.
  /// Rethrows what stopped the cluster, if anything did.
  void run(std::function<void()> body, std::function<void()> after_exit) {
    body_ = std::move(body);
    after_exit_ = std::move(after_exit);
    for (Lane& lane : lanes_) {
      lane.context = &Fibre::of_this_thread(lane.index).start(&Lanes::live, this);
      wake(lane);
    }
    switch_context(host_, next());
    if (failure_) std::rethrow_exception(failure_);
  }

  [[nodiscard]] Lane& running() const { return *running_; }
  [[nodiscard]] std::span<const Lane> all() const { return lanes_; }
  [[nodiscard]] int live_lanes(int rank) const { return live_lanes_[rank]; }
  /// How many waves of the workgroup have a lane left.
  [[nodiscard]] int live_waves(int rank) const { return live_waves_[rank]; }
  Team& wave() { return waves_[running_->wave]; }
  Team& group() { return groups_[running_->group]; }

  /// Records the running lane's next operation.
  void enter(Operation operation, Site site) {
    running_->event.operation = operation;
    running_->event.site = site;
    if (--turn_left_ == 0) end_turn();
  }
  /// Memory has changed, so lanes that poll it may yet finish.
  void note_progress() { quiet_turns_ = 0; }

  /// Suspends the running lane until it is woken.
  void block() {
    Lane& lane = *running_;
    switch_context(*lane.context, next());
  }

  void wake(Lane& lane) { ready_.push_back(&lane); }
  /// Lets every other ready lane run first.
  void yield() {
    wake(*running_);
    block();
  }

  /// Waits for the team's other lanes. One lane then calls `work` for them all.
  template <class Work>
  void together(Team& team, const void* arguments, Work&& work) {
    // Each return after a switch of stacks is mispredicted, so the switch is made from here.
    Lane& lane = *running_;
    if (Context* other = meet(team, arguments)) {
      switch_context(*lane.context, *other);
      if (!std::exchange(lane.leads, false)) return;
    }
    work(team.lanes);
    disband(team);
  }
  /// Faults unless the team has all of `size` lanes.
  void require_whole(const Team& team, int size) const {
    if (team.live != size) {
      fail(Hazard::divergent_barrier, "the operation needs {} lanes, and only {} come to it", size,
           team.live);
    }
  }

  /// Faults unless each lane that is left has given these arguments.
  template <class Arguments>
  void require_same(std::span<const Lane> team, const Arguments& arguments,
                    const char* message) const {
    for (const Lane& lane : team) {
      if (!lane.exited && lane.given<Arguments>() != arguments) {
        throw_fault(Hazard::divergent_barrier, message, {lane.event});
      }
    }
  }

  /// Calls `action` on the running lane. If it throws, the cluster stops: no exception may cross
  /// the kernel's frames.
  template <class Action>
  decltype(auto) guarded(Action&& action) {
    try {
      return action();
    } catch (...) {
      failure_ = std::current_exception();
    }
    jump_to(host_);
  }

  /// Throws a Fault of the running lane's operation.
  template <class... Values>
  [[noreturn, gnu::noinline]] void fail(Hazard hazard, fmt::format_string<Values...> text,
                                        Values&&... values) const {
    throw_fault(hazard, fmt::format(text, std::forward<Values>(values)...), {});
  }
  [[noreturn]] void throw_fault(Hazard hazard, std::string message,
                                std::vector<Event> others) const {
    if (!running_->exited) others.insert(others.begin(), running_->event);
    throw Fault(make_finding(hazard, std::move(message), others));
  }

 private:
  static void live(void* lanes) {
    auto& self = *static_cast<Lanes*>(lanes);
    self.body_();
    self.guarded([&] { self.exit(); });
    jump_to(self.next());
  }

  void exit() {
    running_->exited = true;
    note_progress();
    for (Team* team : {&wave(), &group()}) {
      --team->live;
      if (team->arrived > 0 && team->arrived == team->live) {
        team->first->leads = true;
        wake(*team->first);
      }
    }
    --live_lanes_[running_->rank];
    if (wave().live == 0) --live_waves_[running_->rank];
    after_exit_();
  }

  [[gnu::noinline]] void end_turn() {
    turn_left_ = operations_per_turn;
    operations_ += operations_per_turn;
    if (++quiet_turns_ > most_quiet_turns) {
      fail(Hazard::endless_spin, "the cluster ran {} operations and wrote nothing",
           most_quiet_turns * operations_per_turn);
    }
    if (most_operations_ && operations_ > *most_operations_) {
      fail(Hazard::endless_spin, "the cluster has not ended after {} operations",
           *most_operations_);
    }
    yield();
  }

  /// Null for the last lane to come; for the others, what to run meanwhile.
  Context* meet(Team& team, const void* arguments) {
    Lane& lane = *running_;
    lane.arguments = arguments;
    if (team.arrived++ == 0) team.first = &lane;
    const Event& first = team.first->event;
    if (first.operation != lane.event.operation ||
        (is_aligned(first.operation) && !same_line(first.site, lane.event.site))) {
      throw_fault(Hazard::divergent_barrier,
                  "lanes that must act together have come to different operations", {first});
    }
    if (team.arrived == team.live) return nullptr;
    return &next();
  }

  void disband(Team& team) {
    team.arrived = 0;
    // To the front, so that a wave runs as far ahead of the others as its barriers let it.
    for (auto lane = team.lanes.rbegin(); lane != team.lanes.rend(); ++lane) {
      if (!lane->exited && &*lane != running_) ready_.push_front(&*lane);
    }
  }

  Context& next() {
    if (ready_.empty()) return host_;
    running_ = ready_.front();
    ready_.pop_front();
    return *running_->context;
  }

  std::vector<Lane> lanes_;
  std::vector<Team> waves_, groups_;
  std::vector<int> live_lanes_, live_waves_;
  std::deque<Lane*> ready_;
  Lane* running_ = nullptr;
  Context host_{};
  std::function<void()> body_, after_exit_;
  std::exception_ptr failure_;
  int turn_left_;
  int quiet_turns_ = 0;
  u64 operations_ = 0;
  std::optional<u64> most_operations_;
};

/// The first lane's `value`.
u32 broadcast(Lanes& lanes, u32 value);

/// The `value` of the lane whose index in the wave is the running lane's XOR `lane_xor`.
u32 exchange(Lanes& lanes, int wave_size, u32 value, u32 lane_xor);

/// Fills `all` with `mine` of each lane of the running lane's aligned run of 8.
void exchange_in_eights(Lanes& lanes, void* all, const void* mine, int bytes);

}  // namespace gemmloom::emulator
