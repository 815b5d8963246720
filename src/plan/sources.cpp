// Turns a kernel's description into a few lines of source.
#include "plan/sources.hpp"

#include <fmt/core.h>

#include "plan/launch_plan.hpp"
#include "problem/expression.hpp"
#include "select/coding.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

KernelSource make_source(std::string name, detail::Target target, std::string_view includes,
                         std::string_view kernel, KernelTree tree) {
  std::string text = fmt::format(
      "#define GEMMLOOM_TARGET {}\n{}namespace gemmloom::detail {{\nusing Chosen = {};\n}}\n"
      "GEMMLOOM_KERNEL({}, gemmloom::detail::Chosen)\n",
      name_of(target), includes, kernel, name);
  return {std::move(name), std::move(text), std::move(tree)};
}

std::string include(std::string_view header) {
  return fmt::format("#include \"gemmloom/kernel/{}.hpp\"\n", header);
}

/// Appends one designated initialiser of `value`, whose type is `Of` in the text, to `fields`.
#define GEMMLOOM_FIELD_OF(Of, value, name)                                 \
  fields += fmt::format(" ." #name " = decltype(" #Of "::" #name ")({}),", \
                        static_cast<int>((value).name))

std::string initializer_of(const detail::Coding& coding) {
  std::string fields;
#define GEMMLOOM_FIELD(name) GEMMLOOM_FIELD_OF(Coding, coding, name)
  GEMMLOOM_FIELD(coded);
  GEMMLOOM_FIELD(type);
  GEMMLOOM_FIELD(scaling);
  GEMMLOOM_FIELD(scale_type);
  GEMMLOOM_FIELD(zero_points);
  GEMMLOOM_FIELD(indexed);
  GEMMLOOM_FIELD(scale_rows);
  GEMMLOOM_FIELD(per_tensor);
#undef GEMMLOOM_FIELD
  return fmt::format("Coding{{{}}}", fields);
}

std::string initializer_of(const detail::Fusion& fusion) {
  std::string fields;
#define GEMMLOOM_FIELD(name) GEMMLOOM_FIELD_OF(Fusion, fusion, name)
  GEMMLOOM_FIELD(gated);
  GEMMLOOM_FIELD(expression);
  GEMMLOOM_FIELD(quantized_later);
  GEMMLOOM_FIELD(rule);
  GEMMLOOM_FIELD(scale_type);
  GEMMLOOM_FIELD(scale_by_row);
  GEMMLOOM_FIELD(scale_columns);
#undef GEMMLOOM_FIELD
  return fmt::format("Fusion{{{}}}", fields);
}

std::string initializer_of(const detail::QuantizeSpec& spec) {
  std::string fields;
#define GEMMLOOM_FIELD(name) GEMMLOOM_FIELD_OF(QuantizeSpec, spec, name)
  GEMMLOOM_FIELD(measures);
  GEMMLOOM_FIELD(input);
  GEMMLOOM_FIELD(code);
  GEMMLOOM_FIELD(rule);
  GEMMLOOM_FIELD(scale_type);
  GEMMLOOM_FIELD(transposes);
  GEMMLOOM_FIELD(scale_by_row);
  GEMMLOOM_FIELD(scale_by_column);
  GEMMLOOM_FIELD(team_rows);
  GEMMLOOM_FIELD(team_columns);
#undef GEMMLOOM_FIELD
  return fmt::format("QuantizeSpec{{{}}}", fields);
}

std::string initializer_of(const detail::Spec& spec) {
  std::string fields;
#define GEMMLOOM_FIELD(name) (GEMMLOOM_FIELD_OF(Spec, spec, name), fields += '\n')
  GEMMLOOM_FIELD(target);
  GEMMLOOM_FIELD(input);
  GEMMLOOM_FIELD(output);
  GEMMLOOM_FIELD(a_major);
  GEMMLOOM_FIELD(b_major);
  GEMMLOOM_FIELD(swap);
  GEMMLOOM_FIELD(d_column_major);
  GEMMLOOM_FIELD(d_vectors);
  GEMMLOOM_FIELD(reads_c);
  GEMMLOOM_FIELD(has_bias);
  GEMMLOOM_FIELD(activation);
  GEMMLOOM_FIELD(has_residual);
  GEMMLOOM_FIELD(buffer_loads);
  GEMMLOOM_FIELD(pipeline);
  GEMMLOOM_FIELD(scheduler);
  GEMMLOOM_FIELD(instruction);
  GEMMLOOM_FIELD(mma_rows);
  GEMMLOOM_FIELD(mma_k);
  GEMMLOOM_FIELD(tile_m);
  GEMMLOOM_FIELD(tile_n);
  GEMMLOOM_FIELD(tile_k);
  GEMMLOOM_FIELD(waves_m);
  GEMMLOOM_FIELD(waves_n);
  GEMMLOOM_FIELD(stages);
  GEMMLOOM_FIELD(alternate);
  GEMMLOOM_FIELD(preshuffled);
  GEMMLOOM_FIELD(cluster_m);
  GEMMLOOM_FIELD(cluster_n);
  GEMMLOOM_FIELD(cluster_k);
  GEMMLOOM_FIELD(reduction);
  GEMMLOOM_FIELD(store);
  GEMMLOOM_FIELD(store_buffers);
  fields += fmt::format(" .a_coding = {},\n .b_coding = {},\n", initializer_of(spec.a_coding),
                        initializer_of(spec.b_coding));
  GEMMLOOM_FIELD(scale_k);
  GEMMLOOM_FIELD(promotes);
  GEMMLOOM_FIELD(integer_sums);
  GEMMLOOM_FIELD(lane_order);
  GEMMLOOM_FIELD(grouping);
  GEMMLOOM_FIELD(lookup);
  GEMMLOOM_FIELD(fold_axes);
  GEMMLOOM_FIELD(fold_divides);
  GEMMLOOM_FIELD(listed);
#undef GEMMLOOM_FIELD
  return fmt::format("Spec{{\n{} .fusion = {}}}", fields, initializer_of(spec.fusion));
}

/// Defines the UserExpression of a kernel that has one.
std::string expression_text(const detail::Spec& spec, const Problem& problem) {
  if (!spec.fusion.expression) return {};
  std::vector<std::string> names;
  std::string uses;
  for (const NamedTensor& tensor : problem.tensors) {
    names.push_back(tensor.name);
    uses += fmt::format("{{Type({}), {}, {}}}, ", static_cast<int>(kernel_type(tensor.dtype)),
                        tensor.layout.row_stride != 0, tensor.layout.column_stride != 0);
  }
  return fmt::format(R"(template <gemmloom::detail::Spec S>
struct gemmloom::detail::UserExpression {{
  static constexpr int count = {};
  static constexpr TensorUse tensors[] = {{{}{{}}}};
  GEMMLOOM_INLINE static float of(float sum, float up, const float* elements) {{
    using expression::Real;
{}  }}
}};
)",
                     names.size(), uses,
                     translate_expression(problem.expression, names, problem.gate != Gate::none));
}

/// The GEMM, as the class `kernel` of `header`.
KernelSource pipelined_source(std::string_view header, std::string_view kernel,
                              const detail::Spec& spec, const KernelTree& tree,
                              const Problem& problem) {
  const PipelineEntry& pipeline = pipeline_of(spec);
  const bool users = !tree.pipeline_file.empty();
  return make_source(fmt::format("gemmloom_{}_{}_{}x{}x{}", header, users ? "user" : pipeline.name,
                                 spec.tile_m, spec.tile_n, spec.tile_k),
                     spec.target,
                     include(spec.listed ? "helpers/list" : "gemm") +
                         (users ? "#include \"user_pipeline.hpp\"\n"
                                : include(fmt::format("pipeline/{}", pipeline.name))) +
                         expression_text(spec, problem),
                     fmt::format("{}<{}, {}>", kernel, initializer_of(spec),
                                 users ? "::UserPipeline" : pipeline.type),
                     tree);
}

}  // namespace

KernelSource gemm_source(const detail::Spec& spec, const KernelTree& tree, const Problem& problem) {
  return pipelined_source("gemm", "Gemm", spec, tree, problem);
}

KernelSource list_source(const detail::Spec& spec) {
  return pipelined_source("list", "ListedGemm", spec, {}, {});
}

KernelSource route_source(detail::Target target, DType id, bool contiguous, int threads) {
  return make_source(
      "gemmloom_route", target, include("helpers/route"),
      fmt::format("Route<Unsigned<{}>, {}, {}>", element_bytes(id), contiguous, threads), {});
}

KernelSource combine_source(detail::Target target, DType value, DType weight, int in_flight) {
  return make_source(
      "gemmloom_combine", target, include("helpers/combine"),
      fmt::format("Combine<Type({}), Type({}), {}>", static_cast<int>(kernel_type(value)),
                  static_cast<int>(kernel_type(weight)), in_flight),
      {});
}

KernelSource pack_source(const detail::Spec& spec, const detail::Coding& from,
                         const KernelTree& tree) {
  return make_source("gemmloom_pack", spec.target, include("helpers/pack"),
                     fmt::format("Pack<{}, {}>", initializer_of(spec), initializer_of(from)),
                     {tree.kernel_dir, {}});
}

KernelSource sum_source(const detail::Spec& spec, const Problem& problem, const KernelTree& tree) {
  return make_source("gemmloom_sum", spec.target,
                     include("helpers/sum") + expression_text(spec, problem),
                     fmt::format("SumParts<{}>", initializer_of(spec)), {tree.kernel_dir, {}});
}

KernelSource quantize_source(detail::Target target, const detail::QuantizeSpec& spec,
                             const KernelTree& tree) {
  const std::string name = spec.measures ? "measure" : "quantize";
  return make_source(
      "gemmloom_" + name, target, include("helpers/" + name),
      fmt::format("{}<{}>", spec.measures ? "Measure" : "Quantize", initializer_of(spec)),
      {tree.kernel_dir, {}});
}

KernelSource permute_source(detail::Target target, const detail::PermuteSpec& spec) {
  return make_source(
      "gemmloom_permute", target, include("helpers/permute"),
      fmt::format("Permute<PermuteSpec{{{}, {}, PermuteReads({})}}>", spec.element_bytes,
                  spec.writes_vectors, static_cast<int>(spec.reads)),
      {});
}

KernelSource dequantize_source(detail::Target target, const detail::Coding& from, detail::Type to) {
  return make_source(
      "gemmloom_dequantize", target, include("helpers/dequantize"),
      fmt::format("Dequantize<{}, Type({})>", initializer_of(from), static_cast<int>(to)), {});
}

}  // namespace gemmloom
