// Counts the cycles that a kernel for an AMD chip loses to conflicts between LDS banks.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "backend/emulator/events.hpp"

namespace gemmloom::check {

/// What some accesses cost. An access is one instruction of one wave.
struct BankCost {
  std::int64_t accesses = 0;
  /// Each is a set of lanes that are served together, in one cycle if none conflict.
  std::int64_t phases = 0;
  /// Cycles beyond one for each phase.
  std::int64_t conflicts = 0;
  /// The cycles of the slowest phase: the most words that it wants from one bank.
  int ways = 0;

  BankCost& operator+=(const BankCost& other);
};

struct BankReport {
  struct Line {
    emulator::Statement statement;
    int bytes = 0;  // for each lane
    BankCost cost;
  };
  BankCost total;
  /// Those with conflicts: most ways first, then most conflicts.
  std::vector<Line> lines;
};

class BankCounter final : public emulator::Observer {
 public:
  [[nodiscard]] BankReport report() const;

  void begin_launch(const emulator::Geometry& geometry, std::span<const Region> regions) override;
  void exit(int workgroup, int thread) override;
  void release(std::span<const emulator::Event> waves, bool deserted) override;
  emulator::Ticket begin(const emulator::Event& event) override;
  void read(emulator::Ticket /*ticket*/, emulator::Bytes bytes) override { note(bytes); }
  void write(emulator::Ticket /*ticket*/, emulator::Bytes bytes) override { note(bytes); }

 private:
  /// An operation, its file and line, and its bytes for each lane.
  using Source = std::tuple<emulator::Operation, std::string_view, int, int>;
  /// Lanes run one at a time, so their accesses are kept until the wave is together again.
  struct Wave {
    std::map<Source, std::vector<std::vector<detail::u32>>> offsets;  // by lane, in order
    int exits = 0;
  };

  Wave& wave_of(int workgroup, int thread);
  void note(emulator::Bytes bytes);
  void settle(Wave& wave);

  emulator::Geometry geometry_;
  emulator::Event begun_;
  std::map<std::pair<int, int>, Wave> waves_;  // by workgroup, then wave
  std::map<std::pair<emulator::Statement, int>, BankCost> costs_;
};

}  // namespace gemmloom::check
