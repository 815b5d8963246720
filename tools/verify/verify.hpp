// Decides whether a product is right.
#pragma once

#include "plan/launch_plan.hpp"
#include "verify/elements.hpp"
#include "workload/fixture.hpp"

namespace gemmloom::tools {

class Workbench;

/// Where the reference product is computed. `device` is the CPU for the emulator, else the GPU.
enum class Reference { device, cpu };

std::unique_ptr<Workbench> workbench_for(Device& device, Reference reference);

enum class Pass {
  exact,   // small integers: every bit of D must be right, unless the epilogue rounds
  random,  // normal data: element by element, and by norm
  peer,    // as `random`, but allowing a peer to round partial sums to the output type
};

struct Verdict {
  /// Empty if the product is right; otherwise what is wrong, and where.
  std::string failure;
  /// On random data, the norm of the error over the norm of the reference.
  double relative_error = 0;
  /// How many elements were judged, if not all were.
  int64_t sample = 0;

  [[nodiscard]] bool passed() const { return failure.empty(); }
};

/// Computes or queues the product, on any stream of the fixture's device.
using Multiply = std::function<void(const Operands&)>;

/// Fills the first set's inputs for `pass`, and D with poison (or with an input that is D itself).
void prepare(const Fixture& fixture, Pass pass);

/// What judges the first set's D.
plain::Comparison comparison_of(const Fixture& fixture, Pass pass);

/// Prepares, calls `multiply` once, and checks D and the poison around it. A right D is then
/// poisoned again. An Error from `multiply` becomes the failure.
Verdict verify_pass(const Fixture& fixture, const Multiply& multiply, Pass pass,
                    Reference reference = Reference::device);

/// The second half of `verify_pass`, for a product that has been computed.
Verdict judge_pass(const Fixture& fixture, Pass pass, Reference reference);
/// The same, where D has been compared with some other reference.
Verdict judge_pass(const Fixture& fixture, Pass pass, const plain::Tally& tally);

/// The exact pass, then the random one, whose inputs stay in the fixture.
Verdict verify(const Fixture& fixture, const Multiply& multiply,
               Reference reference = Reference::device);

/// Each call hands its argument a workspace of poison, waits for the device, and throws an Error
/// if memory past the workspace was written.
std::function<void(const std::function<void(void*)>&)> with_guarded_workspace(Device& device,
                                                                              std::size_t bytes);

/// Runs `plan` on the default stream, with a workspace of its own that is poisoned before each run.
Multiply multiply_with(const LaunchPlan& plan);

}  // namespace gemmloom::tools
