#include "problem/problem.hpp"

#include <fmt/core.h>

#include "problem/views.hpp"

namespace gemmloom {
namespace {

void check_types(DType a, DType b, DType d) {
  for (const DType input : {a, b}) {
    if (!is_any(input, TypeInfo::floats | TypeInfo::code))
      throw InvalidArgument(fmt::format("A and B cannot be {}", name_of(input)));
  }
  if (a != b && (!(is_code(a) || is_code(b)) || a == DType::f64 || b == DType::f64)) {
    throw InvalidArgument(fmt::format(
        "A is {} and B is {}: they must have one type, or be codes against codes, bf16, f16 or f32",
        name_of(a), name_of(b)));
  }
  if (d == DType::int32 && a == DType::int8 && b == DType::int8) return;
  for (const DType input : {a, b}) {
    if (can_give(input, d)) continue;
    throw InvalidArgument(
        fmt::format("{} inputs cannot give {} output: use {}", name_of(input), name_of(d),
                    element_bytes(input) <= 2 ? "bf16, f16 or f32, or FP8" : name_of(input)));
  }
}

/// A permission that these inputs cannot use is dropped, so that it makes no new plan.
Precision precision_of(DType a, DType b, Precision allowed) {
  name_of(allowed);
  if (allowed == Precision::tf32 && a == DType::f32 && b == DType::f32) return allowed;
  return allowed == Precision::fast_sums && is_fp8(a) && is_fp8(b) ? allowed : Precision::exact;
}

void check_integer_sums(const Problem& problem, double alpha) {
  if (problem.a_scales.present() || problem.b_scales.present() || alpha != 1 || problem.reads_c ||
      problem.has_bias || problem.has_residual || problem.activation != Activation::none ||
      problem.gate != Gate::none || !problem.expression.empty()) {
    throw InvalidArgument(
        "an int32 result is the exact sums: it takes no scales, alpha or epilogue");
  }
  if (problem.k >= int32_depth) {
    throw InvalidArgument(
        fmt::format("K is {}: from {} on, a sum could overflow int32", problem.k, int32_depth));
  }
}

Layout addend_layout(const ConstView& view, std::string_view name, std::int64_t rows,
                     std::int64_t columns, const Problem& problem) {
  check_shape(view, name, rows, columns, problem.batch);
  if (view.dtype != problem.addend_type()) {
    throw InvalidArgument(
        fmt::format("{} is {} and D is {}: {}", name, name_of(view.dtype), name_of(problem.output),
                    is_code(problem.output) ? "it must be bf16" : "they must have one type"));
  }
  check_view(view, name, Use::addend);
  return layout_of(view);
}

}  // namespace

Problem describe(const ConstView& a, const ConstView& b, const View& d, const Options& options) {
  check_types(a.dtype, b.dtype, d.dtype);
  ConstView b_shape = b;
  if (options.b_preshuffled) {
    b_shape.row_stride = 1;
    b_shape.column_stride = b.rows + b.rows % 2;
    b_shape.batch_stride = b_shape.column_stride * b.columns;
  }
  check_view(a, "A", Use::factor);
  check_view(b_shape, "B", Use::factor);
  check_view(d, "D", Use::result);
  check_pairs(a, "A", /*down=*/false);
  check_pairs(b_shape, "B", /*down=*/true);
  name_of(options.gate);
  const std::int64_t n = options.gate == Gate::none ? d.columns : 2 * d.columns;
  const std::int64_t batch = count_groups(a, b, d, options);
  const std::int64_t gathered_from = gathered_rows(a, d, options);
  check_shape(a, "A", gathered_from > 0 ? gathered_from : d.rows, a.columns, batch);
  check_shape(b, n == d.columns ? "B" : "B, with its gate,", a.columns, n, batch);

  Problem problem{.m = d.rows,
                  .n = n,
                  .k = a.columns,
                  .batch = batch,
                  .input = a.dtype,
                  .output = d.dtype,
                  .precision = precision_of(a.dtype, b.dtype, options.precision),
                  .reads_c = beta_of(options) != 0,
                  .a = layout_of(a),
                  .b = layout_of(b_shape),
                  .c = {},
                  .d = layout_of(d),
                  .b_input = b.dtype,
                  .b_preshuffled = options.b_preshuffled,
                  .a_scales = describe_scales(options.a_scales, a, "A", /*k_down=*/false, d.batch),
                  .b_scales = describe_scales(options.b_scales, b, "B", /*k_down=*/true, batch),
                  .gate = options.gate,
                  .grouping = options.groups.kind,
                  .gathered_from = gathered_from};
  if (problem.b_preshuffled && !problem.b.aligned) {
    throw InvalidArgument("a preshuffled B must be 16-byte aligned");
  }
  if (problem.reads_c) {
    check_shape(options.c, "C, which beta asks for,", d.rows, d.columns, d.batch);
    problem.c = addend_layout(options.c, "C", d.rows, d.columns, problem);
  }
  problem.has_bias = options.bias.rows != 0;
  if (problem.has_bias) problem.bias = addend_layout(options.bias, "the bias", 1, n, problem);
  problem.has_residual = options.residual.rows != 0;
  if (problem.has_residual)
    problem.residual = addend_layout(options.residual, "the residual", d.rows, d.columns, problem);
  problem.activation = options.activation;
  const std::string_view activation = name_of(options.activation);
  if (a.dtype == DType::f64 && options.activation != Activation::none &&
      options.activation != Activation::relu) {
    throw InvalidArgument(fmt::format("{} is computed in f32, so f64 cannot have it", activation));
  }
  describe_fusion(problem, d, options);
  if (d.dtype == DType::int32) check_integer_sums(problem, options.alpha);
  return problem;
}

Operands operands_of(const ConstView& a, const ConstView& b, const View& d,
                     const Options& options) {
  Operands operands{a.data,
                    b.data,
                    options.c.data,
                    d.data,
                    options.alpha,
                    beta_of(options),
                    options.bias.data,
                    options.residual.data,
                    pointers_of(options.a_scales),
                    pointers_of(options.b_scales),
                    options.d_scales.values.data};
  const std::vector<Epilogue::Tensor>& tensors = options.epilogue.tensors;
  for (std::size_t i = 0; i < tensors.size(); ++i) operands.tensors.at(i) = tensors[i].view.data;
  operands.group_sizes = options.groups.sizes.data;
  operands.a_rows = options.a_rows.data;
  return operands;
}

}  // namespace gemmloom
