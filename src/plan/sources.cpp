// Turns a kernel's description into a few lines of source.
#include "plan/sources.hpp"

#include "plan/launch_plan.hpp"
#include "problem/expression.hpp"
#include "select/coding.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

KernelSource make_source(std::string name, Target target, std::string_view includes,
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

/// Without fmt, which took a quarter of the time of a call at a new M.
template <class Value>
std::string initializer_of(std::string_view type, const Value& value, std::string text = {}) {
  text += type;
  if constexpr (std::is_class_v<Value>) {
    text += '{';
    value.for_each_field([&](std::string_view its_type, std::string_view name, const auto& field) {
      text.append(".").append(name).append(" = ");
      text = initializer_of(its_type, field, std::move(text)) + ",\n";
    });
    return std::move(text) + '}';
  } else {
    return std::move(text) + '(' + std::to_string(static_cast<int>(value)) + ')';
  }
}

/// Defines the UserExpression of a kernel that has one.
std::string expression_text(const Spec& spec, const Problem& problem) {
  if (!spec.fusion.expression) return {};
  std::string uses;
  for (const NamedTensor& tensor : problem.tensors) {
    uses +=
        fmt::format("{{Type({}), {}, {}, {}, {}}}, ", static_cast<int>(kernel_type(tensor.dtype)),
                    tensor.layout.row_stride != 0, tensor.layout.column_stride != 0, tensor.written,
                    problem.moves_by_vectors(tensor));
  }
  return fmt::format(R"(template <gemmloom::detail::Spec S>
struct gemmloom::detail::UserExpression {{
  static constexpr int count = {};
  static constexpr TensorUse tensors[] = {{{}{{}}}};
  GEMMLOOM_INLINE static float of(float sum, float up, int row, int column, float* elements) {{
    using expression::Real;
{}  }}
}};
)",
                     problem.tensors.size(), uses, expression_of(problem).body());
}

/// The GEMM, as the class `kernel` of `header`.
KernelSource pipelined_source(std::string_view header, std::string_view kernel, const Spec& spec,
                              const KernelTree& tree, const Problem& problem) {
  const PipelineEntry& pipeline = pipeline_of(spec);
  const bool users = !tree.pipeline_file.empty();
  return make_source(fmt::format("gemmloom_{}_{}_{}x{}x{}", header, users ? "user" : pipeline.name,
                                 spec.tile_m, spec.tile_n, spec.tile_k),
                     spec.target,
                     include(spec.listed ? "helpers/list" : "gemm") +
                         (users ? "#include \"user_pipeline.hpp\"\n"
                                : include(fmt::format("pipeline/{}", pipeline.name))) +
                         expression_text(spec, problem),
                     fmt::format("{}<{}, {}>", kernel, initializer_of("Spec", spec),
                                 users ? "::UserPipeline" : pipeline.type),
                     tree);
}

}  // namespace

KernelSource gemm_source(const Spec& spec, const KernelTree& tree, const Problem& problem) {
  return pipelined_source("gemm", "Gemm", spec, tree, problem);
}

KernelSource list_source(const Config& config) {
  return pipelined_source("list", "ListedGemm", config.spec, {{}, config.source}, {});
}

KernelSource route_source(Target target, DType id, bool contiguous, int threads) {
  return make_source(
      "gemmloom_route", target, include("helpers/route"),
      fmt::format("Route<Unsigned<{}>, {}, {}>", element_bytes(id), contiguous, threads), {});
}

KernelSource combine_source(Target target, DType value, DType weight, int in_flight) {
  return make_source(
      "gemmloom_combine", target, include("helpers/combine"),
      fmt::format("Combine<Type({}), Type({}), {}>", static_cast<int>(kernel_type(value)),
                  static_cast<int>(kernel_type(weight)), in_flight),
      {});
}

KernelSource pack_source(const Spec& spec, const detail::Coding& from, const KernelTree& tree) {
  return make_source(
      "gemmloom_pack", spec.target, include("helpers/pack"),
      fmt::format("Pack<{}, {}>", initializer_of("Spec", spec), initializer_of("Coding", from)),
      {tree.kernel_dir, {}});
}

KernelSource sum_source(const Spec& spec, const Problem& problem, const KernelTree& tree) {
  return make_source(
      "gemmloom_sum", spec.target, include("helpers/sum") + expression_text(spec, problem),
      fmt::format("SumParts<{}>", initializer_of("Spec", spec)), {tree.kernel_dir, {}});
}

KernelSource quantize_source(Target target, const detail::QuantizeSpec& spec,
                             const KernelTree& tree) {
  constexpr std::pair<const char*, const char*> kernels[] = {
      {"measure", "Measure"}, {"quantize", "Quantize"}, {"quantize_nested", "QuantizeNested"}};
  const auto [name, type] = kernels[static_cast<int>(spec.step)];
  return make_source(
      fmt::format("gemmloom_{}", name), target, include(fmt::format("helpers/{}", name)),
      fmt::format("{}<{}>", type, initializer_of("QuantizeSpec", spec)), {tree.kernel_dir, {}});
}

KernelSource squares_source(Target target, const detail::SquaresSpec& spec) {
  return make_source("gemmloom_quantize_squares", target, include("helpers/quantize_squares"),
                     fmt::format("QuantizeSquares<{}>", initializer_of("SquaresSpec", spec)), {});
}

KernelSource permute_source(Target target, const detail::PermuteSpec& spec) {
  return make_source("gemmloom_permute", target, include("helpers/permute"),
                     fmt::format("Permute<{}>", initializer_of("PermuteSpec", spec)), {});
}

KernelSource dequantize_source(Target target, const detail::Coding& from, Type to) {
  return make_source(
      "gemmloom_dequantize", target, include("helpers/dequantize"),
      fmt::format("Dequantize<{}, Type({})>", initializer_of("Coding", from), static_cast<int>(to)),
      {});
}

}  // namespace gemmloom
