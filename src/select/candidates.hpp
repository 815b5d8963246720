// Enumerates the configurations that are worth scoring: first a tiling, and then the rest.
#pragma once

#include "select/partition.hpp"
#include "select/request.hpp"

namespace gemmloom {

/// The configuration has only the fields that were fixed by then.
using Reject = std::function<void(const Config&, const char* reason)>;
inline void ignore_rejection(const Config& /*config*/, const char* /*reason*/) {}

/// Finds the tilings that agree with `request`. A tiling is a Spec with no cluster, reduction,
/// stages or store yet, and may still prove unusable.
struct Tiler {
  const Problem& problem;
  const Chip& chip;
  const Request& request;
  const std::function<void(const Spec&)>& visit;
  const Reject& reject;

  /// Visits each of one pipeline.
  void start(PipelineKind pipeline) const;

  // For the families. The first sets the tile, and says whether it may be used.
  bool with_tile(Spec& spec, std::array<int, 3> tile) const;
  void offer(Spec spec) const;

 private:
  /// Whether the other swap would decode in registers what this one must copy, and is wanted.
  [[nodiscard]] bool passes_over_registers(const Spec& spec) const;
};

/// The rows on one side that its tiles have to suit.
int64_t extent(const Problem& problem, const Spec& spec, Side side);

using Take = std::function<void(const Config&, const Partition&)>;
/// Whether to go on with a configuration that lacks only its stages, store and band.
using Promising = std::function<bool(const Config&)>;

/// Calls `take` with each usable configuration of one pipeline that agrees with `request`, and
/// `reject` with each that cannot run. A value that the request gives is tried even if the
/// enumeration would not propose it.
void enumerate(const Problem& problem, const Chip& chip, const Request& request,
               PipelineKind pipeline, const Take& take, const Reject& reject);

/// The same for one tiling: adds each cluster, split, store and count of stages.
void complete(const Problem& problem, const Chip& chip, const Request& request, const Spec& tiling,
              const Take& take, const Reject& reject, const Promising& promising = {});

/// Whether the parts can build the tiling with no cluster or split. If not, they cannot with any.
bool is_usable(Spec tiling);

}  // namespace gemmloom
