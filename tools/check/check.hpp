// Checks one configuration's kernel, at every count of K tiles.
#pragma once

#include "check/banks.hpp"
#include "check/checker.hpp"
#include "problem/problem.hpp"
#include "select/config.hpp"

namespace gemmloom::check {

struct Trial {
  Problem problem;
  Config config;
  /// The K tiles that all workgroups multiply between them; with uneven groups, about that.
  int64_t total_k_tiles = 0;
  /// As `Operands` has them.
  std::vector<std::int32_t> group_sizes{}, a_rows{};
};

/// The most K tiles worth trying: two laps of the stages, and then both halves of a double step.
constexpr int most_k_tiles(const detail::Spec& spec) { return 2 * spec.stages + 2; }

/// Products with the types and layouts of `like`, in which workgroups run `k_tiles` K tiles at a
/// time. They keep `config`'s Spec, and so its kernel, and choose its launch values anew.
std::vector<Trial> trials_of(const Problem& like, const Config& config, int k_tiles);

/// A product in which each workgroup of one cluster runs `k_tiles` K tiles, and no more.
Trial single_tile(const Problem& like, const Config& config, int k_tiles);

/// One tile with no ragged edge, for a kernel that has no cluster.
Trial whole_tile(const Problem& like, const Config& config, int k_tiles);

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

struct BarrierReport {
  struct Barrier {
    Statement statement;
    double per_k_tile;
  };
  std::vector<Barrier> safety, pacing;
  /// From each set, any one barrier can go.
  std::vector<std::vector<Statement>> needless;
};

/// Takes each barrier out in turn. `report` is the subject's, and must have no finding.
BarrierReport review_barriers(const Subject& subject, const Report& report);

double per_k_tile(const std::vector<BarrierReport::Barrier>& barriers);

}  // namespace gemmloom::check
