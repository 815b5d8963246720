// Watches emulated launches, and finds what some other order of the lanes would have got wrong.
#pragma once

#include <initializer_list>

#include "backend/emulator/events.hpp"

namespace gemmloom::check {

using emulator::Finding;
using emulator::Hazard;

class Findings {
 public:
  /// With `first_only`, the first finding is also thrown as a Fault, which stops the launch.
  explicit Findings(bool first_only) : first_only_(first_only) {}

  /// Does nothing if this hazard is already known between the same statements.
  void add(Hazard hazard, std::string_view message, std::initializer_list<emulator::Event> events);
  /// Notes a fault that has ended a launch.
  void add(const Finding& finding);

  [[nodiscard]] const std::vector<Finding>& all() const { return findings_; }

 private:
  bool first_only_;
  std::vector<Finding> findings_;
};

using emulator::Statement;

/// The barriers, waits and fences that ran. A barrier's number is how often it released its waves.
using Tally = std::map<Statement, int64_t>;

/// `findings` and `tally` must outlive the checker.
std::unique_ptr<emulator::Observer> make_checker(Findings& findings, Tally& tally);

}  // namespace gemmloom::check
