// Checks one configuration's kernel, at every count of K tiles.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "check/banks.hpp"
#include "check/checker.hpp"
#include "check/trials.hpp"
#include "jit/source.hpp"
#include "problem/chip.hpp"

namespace gemmloom::check {

struct Subject {
  Chip chip;
  /// Gives only types and layouts.
  Problem problem;
  /// From the selector, for `problem`.
  Config config;
  KernelTree tree{};
};

struct Report {
  struct Found {
    Finding finding;
    int k_tiles;  // the fewest that show it
  };
  std::vector<Found> findings;
  /// Each barrier, wait and fence that ran.
  std::vector<Statement> syncs;
};

/// Runs one trial on zeros, without the statements `removed`. Throws a Fault if the kernel stops.
void observe(const Subject& subject, const Trial& trial, emulator::Observer& observer,
             std::span<const Statement> removed = {});

/// Throws an Error if the kernel does not compile.
Report check(const Subject& subject);

/// Whether the kernel has no finding once these statements are taken out.
bool is_clean_without(const Subject& subject, std::span<const Statement> removed);

/// How many more times each barrier releases its waves when there is one more K tile.
std::map<Statement, double> barriers_per_k_tile(const Subject& subject);

/// In one whole tile of most_k_tiles() K tiles. The chip must be AMD's.
BankReport count_bank_conflicts(const Subject& subject);

}  // namespace gemmloom::check
