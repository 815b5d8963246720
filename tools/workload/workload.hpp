// What the commands need to know of a Workload.
#pragma once

#include "problem/fields.hpp"

namespace gemmloom::tools {

/// As parse_product, with the sizes of its groups.
Workload parse_workload(const Fields& fields);

/// Only those in a group count.
double multiply_adds(const Workload& workload);
/// What the matrices span together.
double operand_bytes(const Problem& problem);
inline double tflops(double multiply_adds, double microseconds) {
  return 2e-6 * multiply_adds / microseconds;
}

/// How many rows at the top of D's `matrix` are computed.
int64_t computed_rows(const Workload& workload, int64_t matrix);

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
