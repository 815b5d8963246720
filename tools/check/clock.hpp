// A vector clock: how much of each agent's past is known to have happened.
#pragma once

#include "gemmloom/kernel/core/numbers.hpp"
#include "support/basics.hpp"

namespace gemmloom::check {

using detail::u32;

/// A moment of one agent: a lane, a wave or an mbarrier. Time starts at 1.
struct Stamp {
  u32 agent = 0;
  u32 time = ~u32{0};  // never
};

class Clock {
 public:
  struct Entry {
    u32 time = 0;
    u32 fenced = 0;  // the latest time that a proxy fence is also known to follow
  };

  /// Whether the grids before this one are known to have ended.
  bool after_earlier_grids = false;

  [[nodiscard]] Entry of(u32 agent) const {
    return agent - first_ < entries_.size() ? entries_[agent - first_] : Entry{};
  }
  [[nodiscard]] bool covers(Stamp stamp) const { return of(stamp.agent).time >= stamp.time; }

  void raise(u32 agent, Entry entry) {
    widen(agent, 1);
    raise(entries_[agent - first_], entry);
  }

  void merge(const Clock& other) {
    after_earlier_grids = after_earlier_grids || other.after_earlier_grids;
    if (other.entries_.empty()) return;
    widen(other.first_, other.entries_.size());
    for (auto own = entries_.begin() + (other.first_ - first_);
         const Entry entry : other.entries_) {
      raise(*own++, entry);
    }
  }

  void fence() {
    for (Entry& entry : entries_) entry.fenced = entry.time;
  }

 private:
  static void raise(Entry& own, Entry other) {
    own = {std::max(own.time, other.time), std::max(own.fenced, other.fenced)};
  }

  void widen(u32 first, std::size_t count) {
    if (entries_.empty()) first_ = first;
    if (first < first_) {
      entries_.insert(entries_.begin(), first_ - first, Entry{});
      first_ = first;
    }
    entries_.resize(std::max(entries_.size(), first - first_ + count));
  }

  // Only the range that is known, so that a clock need not grow with the clusters before its own.
  u32 first_ = 0;
  std::vector<Entry> entries_;
};

/// Lanes mostly know the same, so they share their clocks.
using SharedClock = std::shared_ptr<const Clock>;

}  // namespace gemmloom::check
