// Checks that the compiler has kept an AMD kernel's schedule.
#pragma once

#include "check/amd/code.hpp"
#include "check/amd/traces.hpp"

namespace gemmloom::check::amd {

/// What the source says that the machine code must do.
struct Expected {
  detail::Target target = detail::Target::gfx942;
  /// Whether multiplies are matrix instructions, and not one lane's multiply-adds.
  bool by_matrix = true;
  int multiplies_per_k_tile = 0;
  Traces traces;
};

/// Runs the kernel on the emulator, and throws a Fault if it cannot run to its end.
Expected expected_of(const Subject& subject);

struct Audit {
  struct Finding {
    std::string_view rule;  // "spill", "unawaited_use", ...
    std::string message;
  };
  std::vector<Finding> findings;
  std::vector<InstructionCount> loop;
  int loop_k_tiles = 1;
  int copies_in_flight = 0;  // the most at any barrier
};

Audit audit(const CodeObject& object, const Expected& expected);

}  // namespace gemmloom::check::amd
