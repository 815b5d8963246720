// Asynchronous operations in the groups that `commit` closes and `wait_group` counts.
#pragma once

#include "gemmloom/kernel/core/numbers.hpp"
#include "support/basics.hpp"

namespace gemmloom::emulator {

template <class Item>
class CommitQueue {
 public:
  struct Entry {
    Item item;
    detail::i64 group;
  };

  void issue(Item item) { entries_.push_back({std::move(item), committed_}); }
  void commit() { ++committed_; }

  /// Calls `finish`, oldest first, on what is committed, save for the `pending` newest groups.
  template <class Finish>
  void wait(int pending, Finish&& finish) {
    auto entry = entries_.begin();
    for (; entry != entries_.end() && entry->group < committed_ - pending; ++entry) {
      finish(entry->item);
    }
    entries_.erase(entries_.begin(), entry);
  }

  [[nodiscard]] const std::vector<Entry>& in_flight() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  detail::i64 committed_ = 0;
};

}  // namespace gemmloom::emulator
