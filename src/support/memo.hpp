// Values that are slow to make, each made once.
#pragma once

#include "support/basics.hpp"

namespace gemmloom {

/// Threads that want one key wait for the first of them; other keys are made meanwhile.
/// A failure is not remembered.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, const Make& make) {
    Slot& slot = slot_of(key);
    const std::lock_guard lock(slot.making);
    if (!slot.value) slot.value.emplace(make());
    return *slot.value;
  }

 private:
  struct Slot {
    std::mutex making;
    std::optional<Value> value;
  };

  Slot& slot_of(const Key& key) {
    const std::lock_guard lock(mutex_);
    return slots_[key];
  }

  std::mutex mutex_;
  std::map<Key, Slot> slots_;
};

}  // namespace gemmloom
