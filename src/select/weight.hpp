// What products share if they differ only in M, as a layer's do from one call to the next.
#pragma once

#include <optional>

#include "problem/problem.hpp"

namespace gemmloom {

class Weight {
 public:
  /// None unless A and D are row-major, and B is one matrix or a set of experts.
  static std::optional<Weight> of(const Problem& problem, bool exact_k);

  /// A product to score and never to run: it is packed, and its N and K are rounded up, so that
  /// sizes which creep from call to call make few weights.
  [[nodiscard]] Problem at(std::int64_t m) const;

  auto operator<=>(const Weight&) const = default;  // NOLINT(modernize-use-nullptr)

 private:
  Weight(Problem problem, bool exact_k);

  Problem like_;
};

}  // namespace gemmloom
