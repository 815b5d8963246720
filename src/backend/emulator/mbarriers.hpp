// Barriers in shared memory that count arrivals and bytes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "backend/emulator/memory.hpp"

namespace gemmloom::emulator {

/// A copy's bytes are counted when it is issued, but its data lands only when a lane has waited for
/// that phase.
class Mbarriers {
 public:
  Mbarriers(Lanes& lanes, AddressSpaces& memory) : lanes_(lanes), memory_(memory) {}

  void init(Shared barrier, int arrivals);
  void arrive(Shared barrier, int rank, int expected_bytes);
  void wait(Shared barrier, u32 parity);
  /// Counts the running lane's copy on the barrier in workgroup `rank`.
  void count_copy(Shared barrier, int rank, Ticket ticket, u32 bytes, std::function<void()> land);

  /// Faults if a copy into the workgroup's shared memory has not landed.
  void require_landed(int workgroup) const;
  /// A barrier that lanes wait on, and that lacks only the right number of bytes.
  [[nodiscard]] std::optional<Finding> miscounted() const;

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

  [[nodiscard]] Bytes locate(Shared barrier) const;
  Mbarrier& find(Shared barrier, int rank);
  void signal(Mbarrier& barrier, Ticket ticket);
  void pass(Mbarrier& barrier, const Lane& lane);
  static Finding wrong_bytes(const Mbarrier& barrier, const Event& witness);

  Lanes& lanes_;
  AddressSpaces& memory_;
  std::map<std::pair<int, u64>, Mbarrier> barriers_;  // by workgroup and offset
};

}  // namespace gemmloom::emulator
