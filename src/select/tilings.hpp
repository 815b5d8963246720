// The first half of the enumeration: the swap, instruction, tile and waves of a kernel.
#pragma once

#include <functional>

#include "problem/chip.hpp"
#include "problem/problem.hpp"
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
  const std::function<void(const detail::Spec&)>& visit;
  const Reject& reject;

  /// Visits each of one pipeline.
  void start(detail::PipelineKind pipeline) const;

  // For the families. The first sets the tile, and says whether it may be used.
  bool with_tile(detail::Spec& spec, std::array<int, 3> tile) const;
  void offer(detail::Spec spec) const;

 private:
  /// Whether the other swap would decode in registers what this one must copy, and is wanted.
  [[nodiscard]] bool passes_over_registers(const detail::Spec& spec) const;
};

/// The rows on one side that its tiles have to suit.
std::int64_t extent(const Problem& problem, const detail::Spec& spec, detail::Side side);

}  // namespace gemmloom
