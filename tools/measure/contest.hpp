// One product or operation, computed in several ways: each is verified, then all are timed against
// each other.
#pragma once

#include "measure/timing.hpp"
#include "verify/sheet.hpp"
#include "verify/verify.hpp"

namespace gemmloom::tools {

struct Contender {
  std::string label;
  /// If not 0, it is the vendor's library: the fastest of this many of its first choices.
  int blas_choices = 0;
  /// Otherwise it is a kernel of ours.
  std::string request{};
  Limits limits{};
  KernelTree tree{};
  /// It is the baseline for regressions, so a difference from the first contender is timed twice.
  bool baseline = false;
};

struct Method {
  std::optional<Reference> reference = Reference::device;  // none: do not verify
  std::optional<int> rounds{};
  std::optional<double> turn_ms{};
};

struct Outcome {
  Contender contender;
  std::optional<Config> config{};
  std::size_t workspace_bytes = 0;
  /// Why the vendor's library could not take part, if it could not.
  std::string absence{};
  /// The vendor's library computed the bf16 product of the same shape, in place of a quantised one.
  bool in_bf16 = false;
  std::optional<Verdict> verdict{};
  /// None on the emulator, for a wrong result, or for a product with nothing to multiply.
  std::optional<double> microseconds{};
  double noise = 0;

  [[nodiscard]] std::string label() const { return contender.label + (in_bf16 ? " bf16" : ""); }
  [[nodiscard]] bool wrong() const { return verdict && !verdict->passed(); }
};

/// How many times as fast as `peer` we were, if both were timed.
std::optional<double> speedup(const Outcome& ours, const Outcome& peer);

enum class Change { improved, neutral, regressed };
std::string_view name_of(Change change);
/// How far from 1 a speedup is still neutral: 1%, or the noise if that is more.
double neutral_band(double noise);
Change change_of(double speedup, double noise);
/// Neutral if either was not timed.
Change change_of(const Outcome& ours, const Outcome& peer);

class Contest {
 public:
  /// Chooses configurations, and refuses what cannot run. Allocates nothing. We come first among
  /// the `contenders`.
  Contest(Device& device, const SheetRow& row, const std::vector<Contender>& contenders,
          int64_t emulator_limit);

  /// The outcomes are in the order of the contenders.
  [[nodiscard]] std::vector<Outcome> hold(const Method& method) const;

  /// Compiles every kernel that the contests need, on all cores.
  static void compile(std::span<const Contest> contests);

 private:
  void choose(Outcome& entry);

  Device* device_;
  SheetRow row_;
  std::vector<KernelSource> sources_;
  std::vector<Outcome> entries_;
};

}  // namespace gemmloom::tools
