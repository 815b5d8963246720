#include "problem/views.hpp"

#include <fmt/core.h>

#include "problem/expression.hpp"

namespace gemmloom {
namespace {

NamedTensor describe_tensor(const Epilogue::Tensor& tensor, const View& d) {
  const ConstView& view = tensor.view;
  const std::string name = fmt::format("the epilogue's tensor '{}'", tensor.name);
  check_shape(view, name, view.rows == 1 ? 1 : d.rows, view.columns == 1 ? 1 : d.columns, d.batch);
  check_view(view, name, Use::addend);
  require_type(view.dtype, TypeInfo::narrow, name);
  Layout layout = layout_of(view);
  if (view.rows == 1) layout.row_stride = 0;
  if (view.columns == 1) layout.column_stride = 0;
  layout.aligned = false;  // it is read by elements
  return {tensor.name, view.dtype, layout};
}

}  // namespace

void describe_fusion(Problem& problem, const View& d, const Options& options) {
  if (problem.gate != Gate::none && problem.reads_c) {
    throw InvalidArgument("a gated product has no C: beta must be 0");
  }
  if (options.d_scales.outer.rows != 0 || options.d_scales.values.dtype == DType::fp8_e4m3)
    throw InvalidArgument("D can have no outer scale, and no scales of FP8");
  problem.d_scales = describe_scales(options.d_scales, d, "D");
  if (problem.d_scales.present()) problem.d_scale_rule = options.d_scales.rule;
  const Epilogue& epilogue = options.epilogue;
  if (epilogue.tensors.size() > max_epilogue_tensors) {
    throw InvalidArgument(fmt::format("the epilogue has {} tensors, and can have {}",
                                      epilogue.tensors.size(), max_epilogue_tensors));
  }
  check_expression(epilogue, problem.gate != Gate::none);
  if (!epilogue.expression.empty() && problem.activation != Activation::none) {
    throw InvalidArgument(fmt::format(
        "an expression takes the activation's place: call {}() in it, and ask for no activation",
        name_of(problem.activation)));
  }
  if (!epilogue.expression.empty() && problem.output == DType::f64) {
    throw InvalidArgument("an expression is computed in f32, so f64 cannot have one");
  }
  problem.expression = epilogue.expression;
  for (const Epilogue::Tensor& tensor : epilogue.tensors) {
    problem.tensors.push_back(describe_tensor(tensor, d));
  }
}

}  // namespace gemmloom
