// Barriers in shared memory that count arrivals and bytes.
#pragma once

#include "backend/emulator/memory.hpp"

namespace gemmloom::emulator {

constexpr u32 mbarrier_bytes = 8;

constexpr int largest_count = (1 << 20) - 1;

/// A copy's bytes are counted when it is issued, but its data lands only when a lane has waited for
/// that phase.
class Mbarriers {
 public:
  Mbarriers(Lanes& lanes, AddressSpaces& memory) : lanes_(lanes), memory_(memory) {}

  void init(Shared barrier, int arrivals) {
    const Bytes place = locate(barrier);
    if (arrivals < 1 || arrivals > largest_count) {
      lanes_.fail(Hazard::invalid_operation, "an mbarrier counts 1 to {} arrivals, not {}",
                  largest_count, arrivals);
    }
    if (!barriers_
             .emplace(std::pair{place.workgroup, place.first}, Mbarrier{place, arrivals, arrivals})
             .second) {
      lanes_.fail(Hazard::invalid_operation, "the mbarrier at offset {} is initialised twice",
                  place.first);
    }
    if (Observer* observer = memory_.observer()) {
      observer->init_mbarrier(observer->begin(lanes_.running().event), place);
    }
  }

  void arrive(Shared barrier, int rank, int expected_bytes) {
    Mbarrier& target = find(barrier, rank);
    const Event& event = lanes_.running().event;
    if (target.missing_arrivals == 0) throw Fault(wrong_bytes(target, event));
    if (expected_bytes < 0 || target.expected_bytes + expected_bytes > largest_count) {
      lanes_.fail(Hazard::byte_count, "an mbarrier's phase can expect 0 to {} bytes, not {}",
                  largest_count, target.expected_bytes + expected_bytes);
    }
    if (expected_bytes > 0 || target.expected_bytes == 0) target.last_arrival = event;
    target.expected_bytes += expected_bytes;
    --target.missing_arrivals;
    signal(target, memory_.begin(event));
  }

  void wait(Shared barrier, u32 parity) {
    if (parity > 1) lanes_.fail(Hazard::invalid_operation, "a parity is 0 or 1, not {}", parity);
    Lane& lane = lanes_.running();
    Mbarrier& target = find(barrier, lane.rank);
    if (target.phase % 2 != parity) return pass(target, lane);
    target.waiting.push_back(&lane);
    lanes_.block();
  }

  /// Counts the running lane's copy on the barrier in workgroup `rank`.
  void count_copy(Shared barrier, int rank, Ticket ticket, u32 bytes, std::function<void()> land) {
    Mbarrier& target = find(barrier, rank);
    target.copies.push_back({lanes_.running().event, target.phase, std::move(land)});
    target.copied_bytes += bytes;
    signal(target, ticket);
  }

  /// Faults if a copy into the workgroup's shared memory has not landed.
  void require_landed(int workgroup) const {
    for (const auto& [key, barrier] : barriers_) {
      if (key.first != workgroup || barrier.copies.empty()) continue;
      lanes_.throw_fault(
          Hazard::early_exit,
          fmt::format("workgroup {} exits without having waited for a copy into its shared memory",
                      workgroup),
          {barrier.copies.front().issue});
    }
  }

  /// A barrier that lanes wait on, and that lacks only the right number of bytes.
  [[nodiscard]] std::optional<Finding> miscounted() const {
    for (const auto& [key, barrier] : barriers_) {
      if (barrier.missing_arrivals == 0 && !barrier.waiting.empty()) {
        return wrong_bytes(barrier, barrier.waiting.front()->event);
      }
    }
    return std::nullopt;
  }

 private:
  struct Copy {
    Event issue;
    u64 phase;
    std::function<void()> land;
  };
  struct Mbarrier {
    Bytes place;
    int arrivals = 0;
    int missing_arrivals = 0;
    u64 phase = 0;
    detail::i64 expected_bytes = 0, copied_bytes = 0;
    Event last_arrival{};
    std::vector<Copy> copies{};
    std::vector<Lane*> waiting{};
  };

  [[nodiscard]] Bytes locate(Shared barrier) const {
    return memory_.locate(barrier, mbarrier_bytes, mbarrier_bytes);
  }

  Mbarrier& find(Shared barrier, int rank) {
    const Bytes place = memory_.in_peer(locate(barrier), rank);
    const auto found = barriers_.find({place.workgroup, place.first});
    if (found == barriers_.end()) {
      lanes_.fail(Hazard::unwritten_read, "workgroup {} has initialised no mbarrier at offset {}",
                  place.workgroup, place.first);
    }
    return found->second;
  }

  void signal(Mbarrier& barrier, Ticket ticket) {
    Observer* observer = memory_.observer();
    if (observer != nullptr) observer->signal(ticket, barrier.place);
    if (barrier.missing_arrivals > 0 || barrier.copied_bytes != barrier.expected_bytes) return;

    ++barrier.phase;
    barrier.missing_arrivals = barrier.arrivals;
    barrier.expected_bytes = barrier.copied_bytes = 0;
    if (observer != nullptr) observer->end_phase(barrier.place);
    for (Lane* lane : barrier.waiting) {
      pass(barrier, *lane);
      lanes_.wake(*lane);
    }
    barrier.waiting.clear();
  }

  void pass(Mbarrier& barrier, const Lane& lane) {
    auto copy = barrier.copies.begin();
    for (; copy != barrier.copies.end() && copy->phase < barrier.phase; ++copy) copy->land();
    barrier.copies.erase(barrier.copies.begin(), copy);
    if (Observer* observer = memory_.observer()) {
      observer->pass(observer->begin(lane.event), barrier.place);
    }
  }

  static Finding wrong_bytes(const Mbarrier& barrier, const Event& witness) {
    std::vector<Event> events{barrier.last_arrival, witness};
    if (barrier.copied_bytes > 0) events.push_back(barrier.copies.back().issue);
    return make_finding(
        Hazard::byte_count,
        fmt::format(
            "phase {} of the mbarrier at offset {} of workgroup {} has all its arrivals and "
            "expects {} bytes, but its copies bring {}",
            barrier.phase, barrier.place.first, barrier.place.workgroup, barrier.expected_bytes,
            barrier.copied_bytes),
        events);
  }

  Lanes& lanes_;
  AddressSpaces& memory_;
  std::map<std::pair<int, u64>, Mbarrier> barriers_;  // by workgroup and offset
};

}  // namespace gemmloom::emulator
