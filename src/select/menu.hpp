// A weight's menu: the few kernels that between them serve it at every M.
#pragma once

#include "select/request.hpp"

namespace gemmloom {

class Weight {
 public:
  /// None unless A and D are row-major, and B is one matrix or a set of experts.
  static std::optional<Weight> of(const Problem& problem, bool exact_k);

  /// A product to score and never to run: it is packed, and its N and K are rounded up, so that
  /// sizes which creep from call to call make few weights.
  [[nodiscard]] Problem at(int64_t m) const;

  auto operator<=>(const Weight&) const = default;  // NOLINT(modernize-use-nullptr)

 private:
  Weight(Problem problem, bool exact_k);

  Problem like_;
};

/// For one weight, with the kernels that probe, copy, sum or quantise.
constexpr int most_kernels = 16;

/// Empty if the product has no weight, or `specialized` cannot run it. A process plans each menu
/// once, and all plan the same.
const std::vector<Request>& menu_of(const Problem& problem, const Chip& chip, const Limits& limits);

/// Each way to run the product with a kernel of that.
std::vector<Candidate> menu_candidates(const Problem& problem, const Chip& chip,
                                       const Limits& limits);

/// The configuration of `specialized` that would rank first, among these kernels or else all. None
/// if that pipeline cannot run, or there is nothing to compute.
std::optional<Config> search_specialized(const Problem& problem, const Chip& chip,
                                         const Limits& limits,
                                         const std::vector<Request>& kernels = {{}});

}  // namespace gemmloom
