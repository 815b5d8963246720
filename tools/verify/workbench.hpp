// The bulk work of verification, done where the operands are.
#pragma once

#include "jit/compile.hpp"
#include "verify/verify.hpp"

namespace gemmloom::tools {

/// Each call has finished when it returns.
class Workbench {
 public:
  virtual ~Workbench() = default;
  virtual void fill(const plain::Filling& filling) = 0;
  /// Computes the reference product, and judges every element of D.
  virtual plain::Tally compare(const plain::Comparison& comparison) = 0;
  /// Counts the words that are not poison.
  virtual plain::Tally scan(const plain::Scan& scan) = 0;
};

/// For host memory. Its reference is summed in f64.
std::unique_ptr<Workbench> cpu_workbench();
std::unique_ptr<Workbench> gpu_workbench(Device& device);
/// For a GPU's memory, with the CPU's reference.
std::unique_ptr<Workbench> host_workbench(Device& device);

/// The kernels that gpu_workbench needs for `problem`.
std::vector<KernelSource> gpu_workbench_sources(const Problem& problem, const Chip& chip);

plain::Format format_of(DType dtype);
plain::Matrix matrix_of(const View& view);

inline plain::Tally sum_of(const std::vector<plain::Tally>& tallies) {
  plain::Tally sum{};
  for (const plain::Tally& tally : tallies) sum.add(tally);
  return sum;
}

/// Calls body(index, tally) for each index below `count`; on all cores if there are more than
/// `grain`. The sum does not depend on how many cores there are.
template <class Body>
plain::Tally for_each(plain::Index count, plain::Index grain, Body body) {
  const plain::Index share = std::max(grain, count / 1024);
  std::vector<plain::Tally> tallies((count + share - 1) / share);
  jit::parallel_for(tallies.size(), [&](std::size_t part) {
    const plain::Index first = static_cast<plain::Index>(part) * share;
    plain::Tally tally{};
    for (plain::Index i = first; i < std::min(first + share, count); ++i) body(i, tally);
    tallies[part] = tally;
  });
  return sum_of(tallies);
}

/// One element may have this many times the error that is allowed on average.
constexpr double outlier = 10;

/// Whether there is a gate, an expression, or a division by a scale that is no power of two.
bool rounds_in_epilogue(const Problem& problem, Pass pass);

plain::Tolerance tolerance_for(const Workload& whole, Pass pass);

/// As `prepare`.
void fill_inputs(const Fixture& fixture, Pass pass, Workbench& workbench);
/// The elements of one matrix, and nothing between them.
void poison_elements(const View& view, Workbench& workbench);
/// The rows of D that are in a group or, if not `computed`, the others.
void poison_rows(const Fixture& fixture, bool computed, Workbench& workbench);

/// About the root mean square of a sum of random products, and no less.
double typical_sum(const Workload& workload);

/// Turns `task` into one that compares D with the expression's values, and returns their memory.
Memory evaluate_expression(const Fixture& fixture, Workbench& workbench, plain::Comparison& task);

}  // namespace gemmloom::tools
