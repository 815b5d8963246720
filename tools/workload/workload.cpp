#include "workload/workload.hpp"

#include <fmt/core.h>

#include <numeric>

#include "select/product_key.hpp"

namespace gemmloom::tools {
namespace {

/// "int4/1x128".
std::string format_name(DType dtype, const ScaleGrid& grid) {
  std::string name(name_of(dtype));
  if (grid.has_group_index) return name + "/indexed";
  return grid.present() ? name + '/' + block_text(grid) : name;
}

std::int64_t total_size(const Workload& workload) {
  return std::accumulate(workload.group_sizes.begin(), workload.group_sizes.end(), std::int64_t{0});
}

}  // namespace

void Workload::place(const Offsets& starts) {
  const auto aligned = [](std::int64_t offset, DType dtype) {
    return offset % (16 / element_bytes(dtype)) == 0;
  };
  const DType addend = problem.addend_type();
  offsets = starts;
  if (c_is_d) offsets.c = offsets.d;
  if (residual_is_d) offsets.residual = offsets.d;
  problem.a.aligned = aligned(offsets.a, problem.input);
  problem.b.aligned = aligned(offsets.b, problem.b_input);
  problem.d.aligned = aligned(offsets.d, problem.output);
  if (problem.reads_c) problem.c.aligned = aligned(offsets.c, addend);
  if (problem.has_bias) problem.bias.aligned = aligned(offsets.bias, addend);
  if (problem.has_residual) problem.residual.aligned = aligned(offsets.residual, addend);
}

double multiply_adds(const Workload& workload) {
  const Problem& problem = workload.problem;
  if (problem.grouping == Grouping::none) return problem.k == 0 ? 0 : problem.multiply_adds();
  const std::int64_t whole = problem.has_ragged_rows() ? problem.k : problem.m;
  return static_cast<double>(whole * problem.n) * static_cast<double>(total_size(workload));
}

double operand_bytes(const Problem& problem) {
  const Spans spans = spans_of(problem);
  double bytes = 0;
  for (const auto span : {spans.a, spans.b, spans.c, spans.d, spans.bias, spans.residual}) {
    bytes += static_cast<double>(span);
  }
  for (const Argument& further : further_arguments(problem, {})) {
    bytes += static_cast<double>(further.matrix.span());
  }
  return bytes;
}

std::int64_t computed_rows(const Workload& workload, std::int64_t matrix) {
  const Problem& problem = workload.problem;
  if (problem.grouping == Grouping::rows) return total_size(workload);
  return problem.grouping == Grouping::masked ? workload.group_sizes.at(matrix) : problem.m;
}

bool is_fused(const Problem& problem) {
  return problem.has_bias || problem.activation != Activation::none || problem.has_residual ||
         problem.gate != Gate::none || !problem.expression.empty() || is_code(problem.output);
}

bool is_quantised(const Problem& problem) {
  return is_code(problem.input) || is_code(problem.b_input);
}

bool has_smooth_activation(const Problem& problem) {
  return problem.activation != Activation::none && problem.activation != Activation::relu;
}

std::string arithmetic_name(const Problem& problem) {
  if (problem.precision == Precision::tf32 && problem.input == DType::f32) return "tf32";
  const std::string a = format_name(problem.input, problem.a_scales);
  const std::string b = format_name(problem.b_input, problem.b_scales);
  return (a == b ? a : a + " x " + b) +
         (problem.precision == Precision::fast_sums ? " fast_sums" : "");
}

std::string summary_of(const Problem& problem) {
  std::string text =
      fmt::format("{}x{}x{} {}", problem.m, problem.n, problem.k, arithmetic_name(problem));
  if (problem.output != problem.input || is_code(problem.output)) {
    text += " to " + format_name(problem.output, problem.d_scales);
  }
  if (problem.grouping == Grouping::masked) {
    text += fmt::format(", {} masked groups", problem.batch);
  } else if (problem.grouping != Grouping::none) {
    text += fmt::format(", {} groups of {}", problem.batch, name_of(problem.grouping));
  } else if (problem.batch != 1) {
    text += fmt::format(", batch {}", problem.batch);
  }
  if (problem.gathered_from > 0) text += fmt::format(", gathered from {}", problem.gathered_from);
  const ScaleGrid& a = problem.a_scales;
  const ScaleGrid& b = problem.b_scales;
  if (a.has_zero_points || b.has_zero_points) text += ", zero points";
  if (problem.b_preshuffled) text += ", preshuffled";
  if (problem.has_bias) text += ", bias";
  if (problem.activation != Activation::none)
    text += fmt::format(", {}", name_of(problem.activation));
  if (!problem.expression.empty()) text += ", expression";
  if (problem.gate != Gate::none) text += ", gate";
  if (problem.has_residual) text += ", residual";
  return text;
}

}  // namespace gemmloom::tools
