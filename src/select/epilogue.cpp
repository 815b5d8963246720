
#include "gemmloom/kernel/epilogue/epilogue.hpp"
#include "select/coding.hpp"

namespace gemmloom {
namespace {

using detail::Spec;

detail::ScaleRule output_rule(const Problem& problem) {
  return kernel_rule(problem.d_scales, problem.d_scale_rule);
}

Spec leaving_floats(Spec spec) {
  spec.output = detail::Type::f32;
  spec.fusion.quantized_later = true;
  return spec;
}

Spec scaling(Spec spec, const Problem& problem, bool by_row, int64_t columns) {
  spec.fusion.rule = output_rule(problem);
  spec.fusion.scale_type = kernel_type(problem.d_scales.dtype);
  spec.fusion.scale_by_row = by_row;
  spec.fusion.scale_columns = static_cast<detail::u8>(columns);
  return spec;
}

/// One side of D's blocks. A block that covers the side is 0.
struct BlockSide {
  int64_t block, extent;

  BlockSide(const Problem& problem, bool columns)
      : block(columns ? problem.d_scales.block_k : problem.d_scales.block_rows),
        extent(columns ? problem.d_columns() : problem.m) {
    if (block >= extent) block = 0;
  }
};

}  // namespace

detail::ScaleRule kernel_rule(const ScaleGrid& scales, ScaleRule rule) {
  return scales.present() ? static_cast<detail::ScaleRule>(rule) : detail::ScaleRule::none;
}

Spec with_epilogue(Spec spec, const Problem& problem) {
  spec.output = kernel_type(problem.output);
  spec.integer_sums = problem.output == DType::int32;
  spec.reads_c = problem.reads_c;
  spec.has_bias = problem.has_bias;
  spec.f32_bias = problem.f32_bias;
  spec.activation = static_cast<detail::Activation>(problem.activation);  // in the same order
  spec.has_residual = problem.has_residual;
  spec.fusion = {.gated = problem.gate != Gate::none, .expression = !problem.expression.empty()};
  if (!problem.has_outputs()) return spec;
  for (const auto& [name, dtype, layout, written] : problem.tensors) {
    if (written) ++spec.fusion.outputs;
    if (!written && layout.row_stride != 0 && layout.column_stride != 0) ++spec.fusion.whole_inputs;
  }
  return spec;
}

Spec with_output_scales(Spec spec, const Problem& problem) {
  if (!problem.d_scales.present()) return spec;
  const BlockSide down(problem, spec.swap);
  const BlockSide across(problem, !spec.swap);
  // Each wave starts at a multiple of its own width, and each patch lies within a wave.
  const int64_t width = stored_per_wave(spec, detail::Side::b);
  const int64_t aligned = std::gcd(width, int64_t{patch_columns(spec)});
  if (problem.d_scale_rule == ScaleRule::given) {
    if (problem.grouping == Grouping::rows)
      return scaling(spec, problem, true, 1);  // tiles start anywhere
    const int64_t run = across.block == 0 ? patch_columns(spec) : std::gcd(across.block, aligned);
    return scaling(spec, problem, down.block % spec.mma_rows != 0, run < spec.mma_rows ? 1 : run);
  }
  const auto whole = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(across.extent)));
  const int64_t run = across.block != 0 ? across.block : std::max<int64_t>(whole, spec.mma_rows);
  if ((down.block == 1 || down.extent == 1) && run >= spec.mma_rows && aligned % run == 0)
    return scaling(spec, problem, true, run);
  spec.d_vectors = true;
  return leaving_floats(spec);
}

Spec sum_spec(const Spec& spec, const Problem& problem) {
  // Only what matters, so that GEMM kernels share it.
  Spec few = with_epilogue({.target = spec.target}, problem);
  few.swap = spec.swap && (few.has_bias || few.fusion.expression);
  if (!problem.d_scales.present()) return few;
  return problem.d_scale_rule == ScaleRule::given ? scaling(few, problem, true, 1)
                                                  : leaving_floats(few);
}

bool quantizes_later(const Spec& spec, const Problem& problem) {
  return spec.reduction == detail::Reduction::launch ? finds_scales(output_rule(problem))
                                                     : spec.fusion.quantized_later;
}

}  // namespace gemmloom
