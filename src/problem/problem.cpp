// Checks a product's views and options, and makes its Problem.
#include "problem/problem.hpp"

#include "gemmloom/kernel/core/spec.hpp"
#include "problem/expression.hpp"
#include "problem/views.hpp"

namespace gemmloom {
namespace {

constexpr int64_t exact_indices = 1 << 24;  // in f32

/// Only an expression that has outputs reads by vectors.
NamedTensor describe_tensor(const Epilogue::Tensor& tensor, const View& d, bool by_vectors) {
  const ConstView& view = tensor.view;
  const std::string name = fmt::format("the epilogue's tensor '{}'", tensor.name);
  check_shape(view, name, view.rows == 1 ? 1 : d.rows, view.columns == 1 ? 1 : d.columns, d.batch);
  check_view(view, name, Use::addend);
  require_type(view.dtype, TypeInfo::narrow | TypeInfo::mask, name);
  Layout layout = layout_of(view);
  if (view.rows == 1) layout.row_stride = 0;
  if (view.columns == 1) layout.column_stride = 0;
  layout.aligned &= by_vectors && layout.row_stride != 0 && layout.column_stride == 1;
  return {tensor.name, view.dtype, layout};
}

NamedTensor describe_output(const Epilogue::Output& output, const View& d) {
  const std::string name = fmt::format("the epilogue's output '{}'", output.name);
  check_shape(output.view, name, d.rows, d.columns, d.batch);
  if (output.view.batch != d.batch) refuse("{} needs a matrix for each of D's", name);
  check_view(output.view, name, Use::result);
  require_type(output.view.dtype, TypeInfo::narrow, name);
  return {output.name, output.view.dtype, layout_of(output.view), true};
}

void check_types(DType a, DType b, DType d) {
  for (const DType input : {a, b}) {
    if (!is_any(input, TypeInfo::floats | TypeInfo::code))
      refuse("A and B cannot be {}", name_of(input));
  }
  if (a != b && (!(is_code(a) || is_code(b)) || a == DType::f64 || b == DType::f64))
    refuse(
        "A is {} and B is {}: they must have one type, or be codes against codes, bf16, f16 or f32",
        name_of(a), name_of(b));
  if (d == DType::int32 && a == DType::int8 && b == DType::int8) return;
  for (const DType input : {a, b}) {
    if (can_give(input, d)) continue;
    refuse("{} inputs cannot give {} output: use {}", name_of(input), name_of(d),
           element_bytes(input) <= 2 ? "bf16, f16 or f32, or FP8" : name_of(input));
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
      problem.gate != Gate::none || !problem.expression.empty())
    refuse("an int32 result is the exact sums: it takes no scales, alpha or epilogue");
  if (problem.k >= int32_depth)
    refuse("K is {}: from {} on, a sum could overflow int32", problem.k, int32_depth);
}

Layout addend_layout(const ConstView& view, std::string_view name, int64_t rows, int64_t columns,
                     const Problem& problem, bool f32 = false) {
  check_shape(view, name, rows, columns, problem.batch);
  if (!f32 && view.dtype != problem.addend_type())
    refuse("{} is {} and D is {}: {}", name, name_of(view.dtype), name_of(problem.output),
           is_code(problem.output) ? "it must be bf16" : "they must have one type");
  check_view(view, name, Use::addend);
  return layout_of(view);
}

void describe_fusion(Problem& problem, const View& d, const Options& options) {
  if (problem.gate != Gate::none && problem.reads_c)
    refuse("a gated product has no C: beta must be 0");
  if (options.d_scales.outer.rows != 0 || options.d_scales.values.dtype == DType::fp8_e4m3)
    refuse("D can have no outer scale, and no scales of FP8");
  problem.d_scales = describe_scales(options.d_scales, d, "D");
  if (problem.d_scales.present()) problem.d_scale_rule = options.d_scales.rule;
  const Epilogue& epilogue = options.epilogue;
  if (const auto count = epilogue.tensors.size() + epilogue.outputs.size();
      count > max_epilogue_tensors)
    refuse("the epilogue has {} tensors, and can have {}", count, max_epilogue_tensors);
  const Expression expression(epilogue, problem.gate != Gate::none);
  for (const auto& [index, count] : {std::pair("row", d.rows), {"column", d.columns}}) {
    if (count > exact_indices && expression.reads(index))
      refuse("D has {} {}s, and an expression's {} is exact only up to {}", count, index, index,
             exact_indices);
  }
  if (!epilogue.expression.empty() && problem.activation != Activation::none)
    refuse("an expression takes the activation's place: call {}() in it, and ask for no activation",
           name_of(problem.activation));
  if (!epilogue.expression.empty() && problem.output == DType::f64)
    refuse("an expression is computed in f32, so f64 cannot have one");
  problem.expression = epilogue.expression;
  for (const Epilogue::Tensor& tensor : epilogue.tensors) {
    problem.tensors.push_back(describe_tensor(tensor, d, !epilogue.outputs.empty()));
  }
  for (const Epilogue::Output& output : epilogue.outputs)
    problem.tensors.push_back(describe_output(output, d));
}

int64_t count_groups(const ConstView& a, const ConstView& b, const View& d,
                     const Options& options) {
  const auto& [kind, sizes] = options.groups;
  const std::string_view name = name_of(kind);
  if (kind == Grouping::none) {
    if (sizes.rows != 0) refuse("the groups have sizes, but their kind is none");
    return d.batch;
  }
  const int64_t count = kind != Grouping::rows ? d.batch : b.batch != 1 ? b.batch : sizes.columns;
  check_indices(sizes, "the groups' sizes", count);
  if (count < 0 || count > max_groups)
    refuse("there are {} groups, and the limit is {}", count, max_groups);
  const OutputScales& scales = options.d_scales;
  if (kind != Grouping::depth && scales.values.rows != 0 && scales.rule != ScaleRule::given &&
      scales.block_rows != 1)
    refuse("with groups of rows, D's scales must be given, or cover one row each");
  if (kind == Grouping::masked) return count;
  const int64_t other = kind == Grouping::rows ? d.batch : b.batch;
  if (a.batch != 1 || other != 1)
    refuse("with groups of {}, A and {} must be single matrices, but their batches are {} and {}",
           name, kind == Grouping::rows ? "D" : "B", a.batch, other);
  if (kind == Grouping::depth && (options.gate != Gate::none || options.b_preshuffled))
    refuse("groups of depth take no gate or preshuffled B");
  if (kind == Grouping::depth && (is_code(a.dtype) || is_code(b.dtype))) {
    if (options.a_rows.rows != 0) refuse("groups of depth take a_rows only for floats");
    const auto in_blocks = [](int64_t block, int64_t offset) {
      return block == detail::depth_block && offset == 0;
    };
    const Scales &of_a = options.a_scales, &of_b = options.b_scales;
    if (!is_fp8(a.dtype) || !is_fp8(b.dtype) ||
        !in_blocks(of_a.block_columns, of_a.column_offset) ||
        !in_blocks(of_b.block_rows, of_b.row_offset))
      refuse(
          "groups of depth take no codes but FP8 with a scale for each {} of K: dequantize others "
          "first",
          detail::depth_block);
  }
  return count;
}

/// `a_rows` picks `wanted` of A's `lines`.
int64_t gathered_lines(int64_t lines, int64_t wanted, const Options& options) {
  if (options.a_rows.rows == 0) return 0;
  check_indices(options.a_rows, "a_rows", wanted);
  if (wanted > 0 && lines == 0) refuse("a_rows picks from an A that has no rows");
  return lines;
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
  const int64_t n = options.gate == Gate::none ? d.columns : 2 * d.columns;
  const int64_t batch = count_groups(a, b, d, options);
  const bool picks_depth = options.groups.kind == Grouping::depth && options.a_rows.rows != 0;
  const int64_t k = picks_depth ? b.rows : a.columns;
  const int64_t gathered_from =
      picks_depth ? gathered_lines(a.columns, k, options) : gathered_lines(a.rows, d.rows, options);
  check_shape(a, "A", gathered_from > 0 && !picks_depth ? a.rows : d.rows, a.columns, batch);
  check_shape(b, n == d.columns ? "B" : "B, with its gate,", k, n, batch);

  Problem problem{.m = d.rows,
                  .n = n,
                  .k = k,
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
  if (problem.b_preshuffled && !problem.b.aligned)
    refuse("a preshuffled B must be 16-byte aligned");
  if (problem.reads_c) {
    check_shape(options.c, "C, which beta asks for,", d.rows, d.columns, d.batch);
    problem.c = addend_layout(options.c, "C", d.rows, d.columns, problem);
  }
  problem.has_bias = options.bias.rows != 0;
  if (problem.has_bias) {
    problem.f32_bias = options.bias.dtype == DType::f32 && element_bytes(d.dtype) <= 2;
    problem.bias = addend_layout(options.bias, "the bias", 1, n, problem, problem.f32_bias);
  }
  problem.has_residual = options.residual.rows != 0;
  if (problem.has_residual)
    problem.residual = addend_layout(options.residual, "the residual", d.rows, d.columns, problem);
  problem.activation = options.activation;
  const std::string_view activation = name_of(options.activation);
  if (a.dtype == DType::f64 && options.activation != Activation::none &&
      options.activation != Activation::relu)
    refuse("{} is computed in f32, so f64 cannot have it", activation);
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
  std::size_t count = 0;
  for (const auto& tensor : options.epilogue.tensors)
    operands.tensors.at(count++) = tensor.view.data;
  for (const auto& output : options.epilogue.outputs)
    operands.tensors.at(count++) = output.view.data;
  operands.group_sizes = options.groups.sizes.data;
  operands.a_rows = options.a_rows.data;
  return operands;
}

}  // namespace gemmloom
