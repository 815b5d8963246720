// The faults found so far, each once.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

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

}  // namespace gemmloom::check
