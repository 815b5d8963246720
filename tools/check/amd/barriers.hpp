// Finds the emulator's traces in the machine code, as paths from barrier to barrier.
#pragma once

#include "check/amd/code.hpp"
#include "check/amd/traces.hpp"

namespace gemmloom::check::amd {

/// Stands for the start of the kernel, where a barrier is expected.
constexpr int kernel_start = -1;

struct Matching {
  /// Where a trace leaves the code: no path from any of these barriers has the interval's traffic.
  struct Mismatch {
    std::set<int> barriers;
    Traffic traffic;
    bool to_exit = false;
  };
  struct Excess {
    int in_code = 0, on_emulator = 0;
  };

  std::optional<Mismatch> mismatch;  // the first
  /// The barriers at which the code may leave more copies in flight than the emulator did.
  std::map<int, Excess> excess_copies;
  int most_copies_in_flight = 0;  // at any barrier
};

Matching match_traces(const Code& code, const std::set<Trace>& traces);

/// gfx12's barrier is a signal and a wait. These signals have a branch, an LDS access or another
/// signal before their wait.
std::vector<int> find_broken_barriers(const Code& code);

}  // namespace gemmloom::check::amd
