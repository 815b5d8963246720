// The operations, for any device. gemmloom.hpp says what each computes. Each checks its arguments,
// loads its kernels and adds its launches to a program, and none queues anything.
#pragma once

#include <initializer_list>

#include "plan/program.hpp"
#include "problem/fields.hpp"

namespace gemmloom {

/// With `clears`, rows of D in no group become zeros.
void add_matmul(Program& program, ConstView a, ConstView b, const View& d, Options options,
                const OperandNames& names = {}, bool clears = false);

void add_quantize(Program& program, const ConstView& x, const View& codes,
                  const OutputScales& scales);
/// FP8 codes, and a float32 scale for each row's run of `fp8_block`. With no rows, there are none.
struct BlockCodes {
  View codes{}, scales{};
};
/// Quantises `x` and its transpose in one pass. If there are `picks`, the transpose is that of the
/// rows that they name, or of zeros where they name none; and only those rows get codes `along`.
void add_quantize_ways(Program& program, const ConstView& x, const ConstView& picks,
                       const BlockCodes& along, const BlockCodes& down);
void add_dequantize(Program& program, const ConstView& codes, const Scales& scales,
                    const View& values);

/// Matrices in the workspace: floats, or codes with their scales. Their rows are whole vectors.
struct Activations {
  View values{};
  OutputScales scales{};

  /// They have the sizes of `like`. If the format has no block of its own, it gets
  /// `block_rows` by `block`.
  Activations(Program& program, const Format& format, const ConstView& like, int64_t block = 0,
              int64_t block_rows = 1);
  [[nodiscard]] Scales input_scales() const {
    return {scales.values, scales.block_rows, scales.block_columns};
  }
};

/// The side of the blocks that share a scale, where the library chooses them for FP8.
constexpr int64_t fp8_block = 128;

/// K x N weights as they meet an input format: against FP8, floats are first quantised likewise.
struct Weights {
  ConstView values;
  Scales scales;

  Weights(Program& program, const Format& input, const Experts& given, std::string_view name);
};

std::size_t preshuffled_bytes(const Chip& chip, DType a_dtype, const ConstView& b,
                              const Options& options);
void add_preshuffle(Program& program, DType a_dtype, const ConstView& b, void* to,
                    const Options& options);
/// The same for a Problem's B, which `from` holds as `problem.b` says. They throw an Error if the
/// chip has no such order for it.
std::size_t preshuffled_bytes(const Chip& chip, const Problem& problem);
void add_preshuffle(Program& program, const Problem& problem, const void* from, void* to);

void add_list(Program& program, const std::vector<ListedProduct>& products, const Options& options);

void add_moe(Program& program, const ConstView& x, const Experts& gate_up, const Experts& down,
             const Routing& routing, const View& y, const Options& options);

/// Sums rows of a grouped product's result into `y`. For each of y's rows, `places` has contiguous
/// int32s: 1 more than a row to add, or 0.
void add_combined_matmul(Program& program, const ConstView& a, const ConstView& b,
                         const ConstView& places, const View& y, const Options& options);

using TensorSizes = std::vector<int64_t>;

/// The result's shape. Throws if `spec` is malformed, or does not suit the operands.
TensorSizes einsum_shape(std::string_view spec, const TensorSizes& a, const TensorSizes& b);
void add_einsum(Program& program, std::string_view spec, const ConstTensor& a, const ConstTensor& b,
                const Tensor& d, const Options& given, const ConstTensor& c);

/// The result's shape. Throws if the convolution is impossible.
TensorSizes conv_shape(const TensorSizes& x, const TensorSizes& weight,
                       const Convolution& convolution);
void add_conv(Program& program, const ConstTensor& x, const ConstTensor& weight, const Tensor& y,
              const Convolution& convolution, const Options& options, const ConstTensor& residual);
void add_conv_input_grad(Program& program, const ConstTensor& dy, const ConstTensor& weight,
                         const Tensor& dx, const Convolution& convolution, const Options& options);
void add_conv_weight_grad(Program& program, const ConstTensor& dy, const ConstTensor& x,
                          const Tensor& dw, const Convolution& convolution, const Options& options);

// The helper kernels that a recording's row may mean.
std::vector<KernelSource> quantize_sources(const Fields& row, Target target);
std::vector<KernelSource> quantize_ways_sources(const Fields& row, Target target);
std::vector<KernelSource> dequantize_sources(const Fields& row, Target target);
std::vector<KernelSource> routing_sources(const Fields& row, Target target);
std::vector<KernelSource> permute_sources(const Fields& row, Target target);
std::vector<KernelSource> preshuffle_sources(const Chip& chip, const Problem& problem);

[[noreturn]] inline void refuse_option(std::string_view operation, std::string_view name) {
  refuse("{} does not take the option {}", operation, name);
}

/// Throws if an option that changes what is computed is set, and is not among those `taken`.
inline void refuse_options(std::string_view operation, const Options& options,
                           std::initializer_list<std::string_view> taken) {
  const auto any = [](const Scales& scales) {
    return scales.values.rows != 0 || scales.zero_points.rows != 0 || scales.group_index.rows != 0;
  };
  const std::pair<std::string_view, bool> all[] = {
      {"alpha", options.alpha != 1},
      {"beta", options.beta != 0},
      {"c", options.c.rows != 0 && options.beta.value_or(1) != 0},
      {"bias", options.bias.rows != 0},
      {"activation", options.activation != Activation::none},
      {"residual", options.residual.rows != 0},
      {"a_scales", any(options.a_scales)},
      {"b_scales", any(options.b_scales)},
      {"d_scales", options.d_scales.values.rows != 0},
      {"gate", options.gate != Gate::none},
      {"epilogue", !options.epilogue.expression.empty() || !options.epilogue.tensors.empty()},
      {"outputs", !options.epilogue.outputs.empty()},
      {"b_preshuffled", options.b_preshuffled},
      {"groups", options.groups.kind != Grouping::none || options.groups.sizes.rows != 0},
      {"input_format", !options.input_format.empty()},
      {"a_rows", options.a_rows.rows != 0}};
  for (const auto& [name, set] : all) {
    if (set && std::find(taken.begin(), taken.end(), name) == taken.end())
      refuse_option(operation, name);
  }
}

}  // namespace gemmloom
