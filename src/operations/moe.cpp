// A mixture of experts: sort the choices, multiply twice in groups, and sum each token's rows.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "gemmloom/kernel/core/routing.hpp"
#include "operations/operations.hpp"
#include "operations/preshuffle.hpp"
#include "operations/sequence.hpp"
#include "operations/unused_options.hpp"
#include "plan/kernel_for.hpp"
#include "plan/quantize_plan.hpp"
#include "plan/sources.hpp"
#include "problem/views.hpp"

namespace gemmloom {
namespace {

using detail::ceil_div;
using detail::u32;
using std::int64_t;

/// The values that share a scale, with an input format.
constexpr int64_t scale_block = 128;

Matrix matrix_of(const ConstView& view) {
  return {view.rows, view.columns, 1, element_bytes(view.dtype), layout_of(view)};
}

void check_matrix(const ConstView& view, std::string_view name, Use use) {
  check_view(view, name, use);
  if (view.batch != 1)
    throw InvalidArgument(fmt::format("{} has a batch of {}: it must be 1", name, view.batch));
}

void check_floats(const ConstView& view, std::string_view name) {
  if (view.dtype < DType::f64) return;
  throw InvalidArgument(fmt::format("{} is {}: use bf16, f16 or f32", name, name_of(view.dtype)));
}

void check_dimensions(const ConstView& view, std::string_view name, int64_t rows, int64_t columns,
                      std::string_view meaning) {
  if (view.rows == rows && view.columns == columns) return;
  throw InvalidArgument(fmt::format("{} is {}x{}, but must be {}x{} ({})", name, view.rows,
                                    view.columns, rows, columns, meaning));
}

void check_routing(const Routing& routing, int64_t tokens) {
  const ConstView& ids = routing.ids;
  check_matrix(ids, "the matrix of ids", Use::addend);
  check_matrix(routing.weights, "the matrix of routing weights", Use::addend);
  if (ids.dtype != DType::int32 && ids.dtype != DType::int64)
    throw InvalidArgument(fmt::format("the ids are {}: use int32 or int64", name_of(ids.dtype)));
  check_floats(routing.weights, "the matrix of routing weights");
  check_dimensions(ids, "the matrix of ids", tokens, ids.columns, "tokens x choices");
  check_dimensions(routing.weights, "the matrix of routing weights", tokens, ids.columns,
                   "tokens x choices");
  if (tokens * ids.columns > max_extent) {
    throw InvalidArgument(fmt::format("there are {} ids, and one call can have {}",
                                      tokens * ids.columns, max_extent));
  }
  if (routing.input_format && !is_fp8(*routing.input_format)) {
    throw InvalidArgument(
        fmt::format("the input format is {}: use an FP8 type", name_of(*routing.input_format)));
  }
}

/// `result` is the type of the layer's sums, as they are stored.
void check_layer(const Experts& layer, std::string_view name, int64_t experts, DType result) {
  if (layer.weights.batch != experts) {
    throw InvalidArgument(fmt::format("{} has {} experts, but must have {}, as gate_up has", name,
                                      layer.weights.batch, experts));
  }
  const ConstView& bias = layer.bias;
  if (bias.rows == 0 || (bias.rows == 1 && bias.columns == layer.weights.columns &&
                         (bias.batch == experts || bias.batch == 1) && bias.dtype == result)) {
    return;
  }
  throw InvalidArgument(fmt::format("{}'s bias is {} of {}x{} of {}, but must be {} of 1x{} of {}",
                                    name, bias.batch, bias.rows, bias.columns, name_of(bias.dtype),
                                    experts, layer.weights.columns, name_of(result)));
}

/// Returns the hidden width.
int64_t check_shapes(const ConstView& x, const Experts& gate_up, const Experts& down,
                     const Routing& routing, const View& y, const Options& options) {
  check_matrix(x, "x", Use::factor);
  check_matrix(y, "y", Use::result);
  check_floats(x, "x");
  check_floats(y, "y");
  check_routing(routing, x.rows);
  // Their strides are the products' to check, as those of a preshuffled one are ignored.
  const ConstView& first = gate_up.weights;
  for (const ConstView* weights : {&first, &down.weights}) {
    check_view({nullptr, weights->dtype, weights->rows, weights->columns, 0, 0, weights->batch},
               weights == &first ? "gate_up" : "down", Use::addend);
  }
  if (first.batch == 0) throw InvalidArgument("gate_up has no experts: it needs at least one");
  const int halves = options.gate == Gate::none ? 1 : 2;
  if (first.columns % halves != 0) {
    throw InvalidArgument(
        fmt::format("gate_up's N is {}: with a gate, it must be even", first.columns));
  }
  const int64_t hidden = first.columns / halves;
  check_dimensions(first, "each K x N matrix of gate_up", x.columns, first.columns,
                   "K is x's width");
  check_dimensions(down.weights, "each K x N matrix of down", hidden, down.weights.columns,
                   halves == 1 ? "K is gate_up's N" : "K is half of gate_up's N");
  check_dimensions(y, "y", x.rows, down.weights.columns, "tokens x down's N");
  check_layer(gate_up, "gate_up", first.batch, routing.input_format ? DType::bf16 : x.dtype);
  check_layer(down, "down", first.batch, y.dtype);
  for (const Epilogue::Tensor& tensor : options.epilogue.tensors) {
    check_dimensions(tensor.view, fmt::format("the epilogue's tensor '{}'", tensor.name), 1,
                     tensor.view.columns == 1 ? 1 : hidden, "the same for every token");
  }
  return hidden;
}

/// Values in the workspace: floats, or codes with their scales.
struct Activations {
  View values{};
  OutputScales scales{};

  /// Its rows are padded to whole vectors.
  static Activations reserve(Sequence& sequence, DType dtype, int64_t rows, int64_t columns) {
    const int size = element_bytes(dtype);
    const auto pitch = detail::round_up<int64_t>(columns, detail::vector_bytes / size);
    // Three factors could overflow, where two are already more than a sequence allows.
    const int64_t bytes = std::min(rows * pitch, int64_t{1} << 56) * size;
    Activations reserved{{sequence.reserve(bytes), dtype, rows, columns, pitch, 1}};
    if (!is_code(dtype) || bytes == 0) return reserved;
    // Neighbouring lanes read the scales of neighbouring rows.
    const int64_t blocks = ceil_div(columns, scale_block);
    void* first = sequence.reserve(rows * blocks * element_bytes(DType::f32));
    reserved.scales = {{first, DType::f32, rows, blocks, 1, rows}, 1, scale_block};
    return reserved;
  }

  [[nodiscard]] Scales input_scales() const {
    return {scales.values, scales.block_rows, scales.block_columns};
  }
};

/// What the routing kernel leaves in the workspace: see RouteParams.
struct Order {
  ConstView ends, tokens, places;
  /// A column, if the down product weighs its results.
  ConstView weights{};
};

Order reserve_order(Sequence& sequence, int64_t experts, int64_t choices) {
  const auto indices = [&](int64_t count) -> ConstView {
    return {sequence.reserve(count * element_bytes(DType::int32)), DType::int32, 1, count, 0, 1};
  };
  return {indices(experts), indices(choices), indices(choices)};
}

void add_quantizing(Sequence& sequence, const ConstView& x, const Activations& codes) {
  if (x.columns == 0) return;
  const QuantizePlan plan(matrix_of(x), x.dtype, matrix_of(codes.values), codes.values.dtype,
                          describe_scales(codes.scales, codes.values, "x"), codes.scales.rule);
  Device& device = sequence.device();
  std::vector<const Kernel*> kernels;
  for (const detail::QuantizeSpec& spec : plan.kernels()) {
    kernels.push_back(
        &kernel_for(device, spec, [&] { return quantize_source(device.chip().target, spec); }));
  }
  void* scratch = sequence.reserve(plan.workspace_bytes());
  sequence.add([=](const Launcher& launcher) {
    auto kernel = kernels.begin();
    plan.bind({x.data, launcher.place(codes.values.data), launcher.place(codes.scales.values.data),
               launcher.place(scratch)},
              [&](const detail::QuantizeSpec& /*spec*/, const auto& params, int64_t workgroups) {
                launcher.launch(**kernel++, params, workgroups);
              });
  });
}

void add_routing(Sequence& sequence, const Routing& routing, const Order& order) {
  const ConstView& ids = routing.ids;
  const int64_t count = order.tokens.columns;
  const int64_t experts = order.ends.columns;
  const bool contiguous = (ids.rows == 1 || ids.row_stride == ids.columns) &&
                          (ids.columns == 1 || ids.column_stride == 1);
  const int threads = count <= 1024 ? 256 : 1024;
  Device& device = sequence.device();
  const Kernel* kernel = &kernel_for(
      device, std::array<int, 3>{static_cast<int>(ids.dtype), contiguous, threads},
      [&] { return route_source(device.chip().target, ids.dtype, contiguous, threads); });
  const auto per_lane = static_cast<u32>(ceil_div<int64_t>(count, threads));
  sequence.add([=](const Launcher& launcher) {
    launcher.launch(
        *kernel,
        detail::RouteParams{
            view_of(matrix_of(ids), ids.data),
            detail::FastDivisor::of(static_cast<u32>(ids.columns)), static_cast<u32>(count),
            static_cast<u32>(experts),
            std::min(detail::round_up(per_lane, detail::ids_in_flight), detail::longest_run),
            launcher.global(order.ends.data), launcher.global(order.tokens.data),
            launcher.global(order.places.data),
            view_of(matrix_of(routing.weights), routing.weights.data),
            static_cast<u32>(order.weights.rows > 0 ? element_bytes(order.weights.dtype) : 0),
            launcher.global(order.weights.data)},
        experts + 1);
  });
}

/// One layer's product, described, so that both are checked before anything is compiled.
struct LayerProduct {
  Problem problem;
  Operands operands;
};

/// Completes `options`, and appends the layer's memory to `arguments`.
LayerProduct describe_layer(const std::string& name, const ConstView& a, const Experts& layer,
                            const View& d, Options options, std::vector<Argument>& arguments) {
  options.bias = layer.bias;
  options.b_scales = layer.scales;
  options.b_preshuffled = layer.preshuffled;
  LayerProduct product;
  try {
    product = {describe(a, layer.weights, d, options), operands_of(a, layer.weights, d, options)};
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("with {} as B: {}", name, error.what()));
  }
  const Problem& problem = product.problem;
  arguments.push_back({problem.matrix_b(), layer.weights.data, name});
  arguments.push_back({problem.matrix_bias(), layer.bias.data, name + "'s bias"});
  add_scale_arguments(arguments, problem.b_scales, product.operands.b_scales, name, problem.k,
                      problem.batch);
  return product;
}

void add_combining(Sequence& sequence, const View& rows, const Order& order,
                   const ConstView& weights, const View& y) {
  const Matrix result = matrix_of(y);
  const int64_t pitch = rows.row_stride * result.element_bytes;
  const int64_t row_vectors = pitch / detail::vector_bytes;
  const int64_t vectors = y.rows * row_vectors;
  if (vectors == 0) return;
  if (vectors > max_extent) throw InvalidArgument("y must hold less than 32 GiB");

  const int in_flight = weights.columns <= 2 ? 2 : weights.columns <= 4 ? 4 : 8;
  Device& device = sequence.device();
  const Kernel* kernel = &kernel_for(
      device, std::array{static_cast<int>(y.dtype), static_cast<int>(weights.dtype), in_flight},
      [&] { return combine_source(device.chip().target, y.dtype, weights.dtype, in_flight); });
  sequence.add([=](const Launcher& launcher) {
    launcher.launch(
        *kernel,
        detail::CombineParams{launcher.global(rows.data), pitch, launcher.global(order.places.data),
                              view_of(matrix_of(weights), weights.data), view_of(result, y.data),
                              detail::FastDivisor::of(static_cast<u32>(row_vectors)),
                              static_cast<u32>(vectors), static_cast<int>(y.columns),
                              static_cast<int>(weights.columns), order.weights.rows == 0,
                              !result.column_major() && result.has_whole_vectors()},
        ceil_div<int64_t>(vectors, detail::helper_threads));
  });
}

}  // namespace

BoundCall moe_call(Device& device, const ConstView& x, const Experts& gate_up, const Experts& down,
                   const Routing& routing, const View& y, const Options& options) {
  refuse_options("moe", options, {"activation", "gate", "epilogue"});
  const int64_t width = check_shapes(x, gate_up, down, routing, y, options);
  const int64_t choices = x.rows * routing.ids.columns;

  Sequence sequence(device, options);
  Order order = reserve_order(sequence, gate_up.weights.batch, choices);
  const DType inner = routing.input_format.value_or(x.dtype);
  const Activations codes =
      Activations::reserve(sequence, inner, routing.input_format ? x.rows : 0, x.columns);
  const Activations hidden = Activations::reserve(sequence, inner, choices, width);
  const View rows = Activations::reserve(sequence, y.dtype, choices, y.columns).values;

  std::vector<Argument> arguments{
      {matrix_of(x), x.data, "x"},
      {matrix_of(routing.ids), routing.ids.data, "the matrix of ids"},
      {matrix_of(routing.weights), routing.weights.data, "the matrix of routing weights"},
      {matrix_of(y), y.data, "y", true}};
  for (const Epilogue::Tensor& tensor : options.epilogue.tensors) {
    arguments.push_back({matrix_of(tensor.view), tensor.view.data,
                         fmt::format("the epilogue's tensor '{}'", tensor.name)});
  }
  // An expert's result may overflow f16 where its share does not. Other types have f32's range.
  Epilogue weighing;
  if (y.dtype == DType::f16 && choices > 0) {
    const DType dtype = routing.weights.dtype;
    order.weights = {sequence.reserve(choices * element_bytes(dtype)), dtype, choices, 1, 1, 0};
    weighing = {"acc * weight", {{"weight", order.weights}}};
  }
  const Groups groups{Grouping::rows, order.ends};
  const std::array products{
      describe_layer("gate_up", routing.input_format ? ConstView(codes.values) : x, gate_up,
                     hidden.values,
                     {.activation = options.activation,
                      .precision = options.precision,
                      .a_scales = codes.input_scales(),
                      .d_scales = hidden.scales,
                      .gate = options.gate,
                      .epilogue = options.epilogue,
                      .groups = groups,
                      .a_rows = order.tokens},
                     arguments),
      describe_layer("down", hidden.values, down, rows,
                     {.precision = options.precision,
                      .a_scales = hidden.input_scales(),
                      .epilogue = weighing,
                      .groups = groups},
                     arguments)};
  sequence.use(arguments);

  if (choices > 0) {
    if (routing.input_format) add_quantizing(sequence, x, codes);
    add_routing(sequence, routing, order);
    for (const LayerProduct& product : products)
      sequence.add_product(product.problem, product.operands, options);
  }
  add_combining(sequence, rows, order, routing.weights, y);
  return std::move(sequence).finish();
}

void moe(const ConstView& x, const Experts& gate_up, const Experts& down, const Routing& routing,
         const View& y, const Options& options) {
  Device& device = open_device({}, options.emulate);
  const DType inner = routing.input_format.value_or(x.dtype);
  if (gate_up.preshuffled)
    PreshuffledUse(inner, gate_up.weights, options.gate).check(gate_up.weights.data);
  if (down.preshuffled) PreshuffledUse(inner, down.weights, Gate::none).check(down.weights.data);
  moe_call(device, x, gate_up, down, routing, y, options).run(device, options.stream);
}

}  // namespace gemmloom
