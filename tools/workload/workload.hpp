// A Problem, with the little more that it takes to run one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "select/limits.hpp"

namespace gemmloom::tools {

/// How many elements past a 256-byte boundary each matrix starts.
struct Offsets {
  std::int64_t a = 0, b = 0, c = 0, d = 0, bias = 0, residual = 0;
};

struct Workload {
  Problem problem;
  double alpha = 1;
  double beta = 0;
  /// A matrix that `problem` calls unaligned is moved by one more element if need be.
  Offsets offsets{};
  /// C is D itself, so `problem.c` must equal `problem.d`.
  bool c_is_d = false;
  /// Likewise for the residual.
  bool residual_is_d = false;
  Limits limits{};
  /// The rows or the depth of each group. None reaches past the matrices.
  std::vector<std::int32_t> group_sizes{};

  /// Sets the offsets, and the problem's alignments to match.
  void place(const Offsets& starts);
};

/// Only those in a group count.
double multiply_adds(const Workload& workload);
/// What the matrices span together.
double operand_bytes(const Problem& problem);
inline double tflops(double multiply_adds, double microseconds) {
  return 2e-6 * multiply_adds / microseconds;
}

/// How many rows at the top of D's `matrix` are computed.
std::int64_t computed_rows(const Workload& workload, std::int64_t matrix);

/// Whether the epilogue does more than alpha and beta ask.
bool is_fused(const Problem& problem);
/// Whether A or B holds codes.
bool is_quantised(const Problem& problem);
/// Whether kernels only approximate the activation.
bool has_smooth_activation(const Problem& problem);

/// The input type, "tf32", or such as "bf16 x int4/1x128".
std::string arithmetic_name(const Problem& problem);

/// For people: "512x512x512 bf16", with the output type, the batch and what is fused where they say
/// something.
std::string summary_of(const Problem& problem);

}  // namespace gemmloom::tools
