// A mixture of experts: sort the choices, multiply twice in groups, and sum each token's rows.
#include "operations/operations.hpp"
#include "plan/operand.hpp"
#include "plan/sources.hpp"
#include "problem/expression.hpp"
#include "problem/sheet.hpp"
#include "problem/views.hpp"

namespace gemmloom {
namespace {

/// The helper kernels' variants, for few and for many choices.
constexpr std::array route_threads{256, 1024};
constexpr std::array rows_in_flight{2, 4, 8};

void check_matrix(const ConstView& view, std::string_view name, Use use) {
  check_view(view, name, use);
  if (view.batch != 1) refuse("{} has a batch of {}: it must be 1", name, view.batch);
}

void check_dimensions(const ConstView& view, std::string_view name, int64_t rows, int64_t columns,
                      std::string_view meaning) {
  if (view.rows == rows && view.columns == columns) return;
  refuse("{} is {}x{}, but must be {}x{} ({})", name, view.rows, view.columns, rows, columns,
         meaning);
}

void check_routing(const Routing& routing, int64_t tokens) {
  const ConstView& ids = routing.ids;
  check_matrix(ids, "the matrix of ids", Use::addend);
  check_matrix(routing.weights, "the matrix of routing weights", Use::addend);
  require_type(ids.dtype, TypeInfo::index, "the matrix of ids");
  require_type(routing.weights.dtype, TypeInfo::narrow, "the matrix of routing weights");
  check_dimensions(ids, "the matrix of ids", tokens, ids.columns, "tokens x choices");
  check_dimensions(routing.weights, "the matrix of routing weights", tokens, ids.columns,
                   "tokens x choices");
  if (tokens * ids.columns > max_extent)
    refuse("there are {} ids, and one call can have {}", tokens * ids.columns, max_extent);
  if (routing.expert_map.rows == 0) return;
  check_indices(routing.expert_map, "the expert map", routing.expert_map.columns);
  if (routing.expert_map.columns < 1 || routing.expert_map.columns > max_extent)
    refuse("the expert map has {} ids: it must have from 1 to {}", routing.expert_map.columns,
           max_extent);
}

/// The type in which tokens and hidden values are multiplied.
DType inner_type(const ConstView& x, const Routing& routing, const Options& options) {
  if (is_code(x.dtype) && routing.input_format)
    refuse("x is already quantised, so there can be no input format");
  if (!is_code(x.dtype)) require_type(x.dtype, TypeInfo::narrow, "x");
  if (!is_code(x.dtype) && options.a_scales.values.rows != 0) refuse("x has scales, but no codes");
  const DType inner = routing.input_format.value_or(x.dtype);
  if ((routing.input_format || is_code(inner)) && !is_fp8(inner) && inner != DType::int8)
    refuse("{} is {}: use FP8 or int8", is_code(x.dtype) ? "x" : "the input format",
           name_of(inner));
  return inner;
}

/// `result` is the type of the layer's sums, as they are stored.
void check_layer(const Experts& layer, std::string_view name, int64_t experts, DType result) {
  if (layer.weights.batch != experts)
    refuse("{} has {} experts, but must have {}, as gate_up has", name, layer.weights.batch,
           experts);
  const ConstView& bias = layer.bias;
  if (bias.rows == 0 || (bias.rows == 1 && bias.columns == layer.weights.columns &&
                         (bias.batch == experts || bias.batch == 1) &&
                         (bias.dtype == result || bias.dtype == DType::f32))) {
    return;
  }
  refuse("{}'s bias is {} of {}x{} of {}, but must be {} of 1x{} of {}", name, bias.batch,
         bias.rows, bias.columns, name_of(bias.dtype), experts, layer.weights.columns,
         name_of(result));
}

/// Returns the hidden width.
int64_t check_shapes(const ConstView& x, const Experts& gate_up, const Experts& down,
                     const Routing& routing, const View& y, const Options& options) {
  check_matrix(x, "x", Use::factor);
  check_matrix(y, "y", Use::result);
  const DType inner = inner_type(x, routing, options);
  require_type(y.dtype, TypeInfo::narrow, "y");
  check_routing(routing, x.rows);
  // Their strides are the products' to check, as those of a preshuffled one are ignored.
  const ConstView& first = gate_up.weights;
  for (const ConstView* weights : {&first, &down.weights}) {
    check_view({nullptr, weights->dtype, weights->rows, weights->columns, 0, 0, weights->batch},
               weights == &first ? "gate_up" : "down", Use::addend);
  }
  if (first.batch == 0) refuse("gate_up has no experts: it needs at least one");
  const int halves = options.gate == Gate::none ? 1 : 2;
  if (first.columns % halves != 0)
    refuse("gate_up's N is {}: with a gate, it must be even", first.columns);
  const int64_t hidden = first.columns / halves;
  check_dimensions(first, "each K x N matrix of gate_up", x.columns, first.columns,
                   "K is x's width");
  check_dimensions(down.weights, "each K x N matrix of down", hidden, down.weights.columns,
                   halves == 1 ? "K is gate_up's N" : "K is half of gate_up's N");
  check_dimensions(y, "y", x.rows, down.weights.columns, "tokens x down's N");
  check_layer(gate_up, "gate_up", first.batch, is_code(inner) ? DType::bf16 : inner);
  check_layer(down, "down", first.batch, y.dtype);
  for (const Epilogue::Tensor& tensor : options.epilogue.tensors) {
    check_dimensions(tensor.view, fmt::format("the epilogue's tensor '{}'", tensor.name), 1,
                     tensor.view.columns == 1 ? 1 : hidden, "the same for every token");
  }
  if (Expression(options.epilogue, halves == 2).reads("row")) refuse("moe's expression has no row");
  return hidden;
}

/// What the routing kernel leaves in the workspace: see RouteParams.
struct Order {
  ConstView ends{}, tokens{}, places{};
  /// A column, if the down product weighs its results.
  ConstView weights{};
  /// If there are any, that kernel does not run.
  detail::Picks picks{};
};

Order reserve_order(Program& program, int64_t experts, int64_t choices) {
  const auto indices = [&](int64_t count) -> ConstView {
    return {program.reserve(count * element_bytes(DType::int32)), DType::int32, 1, count, 0, 1};
  };
  return {indices(experts), indices(choices), indices(choices)};
}

bool is_contiguous(const ConstView& ids) {
  return (ids.rows == 1 || ids.row_stride == ids.columns) &&
         (ids.columns == 1 || ids.column_stride == 1);
}

/// So few choices seldom share an expert, and are not worth sorting.
detail::Picks picks_of(const ConstView& ids, int64_t experts) {
  if (!is_contiguous(ids) || ids.rows * ids.columns * (ids.rows > 1 ? 8 : 1) > experts) return {};
  return {global(ids.data), static_cast<u32>(element_bytes(ids.dtype)), static_cast<u32>(experts),
          detail::FastDivisor::of(static_cast<u32>(ids.columns))};
}

KernelSource routing_kernel(const Program& program, const ConstView& ids, int threads) {
  return route_source(program.device().chip().target, ids.dtype, is_contiguous(ids), threads);
}

void add_routing(Program& program, const Routing& routing, const Order& order) {
  const ConstView& ids = routing.ids;
  const int64_t count = order.tokens.columns;
  const int64_t experts = order.ends.columns;
  const int threads = route_threads[count <= 1024 ? 0 : 1];
  const ConstView& map = routing.expert_map;
  const auto per_lane = static_cast<u32>(ceil_div<int64_t>(count, threads));
  program.add(
      routing_kernel(program, ids, threads), experts + 1, [=](const Program::Places& places) {
        return detail::RouteParams{
            view_of(matrix_of(ids), ids.data),
            detail::FastDivisor::of(static_cast<u32>(ids.columns)),
            static_cast<u32>(count),
            static_cast<u32>(experts),
            std::min(round_up(per_lane, detail::ids_in_flight), detail::longest_run),
            places.global(order.ends.data),
            places.global(order.tokens.data),
            places.global(order.places.data),
            view_of(matrix_of(routing.weights), routing.weights.data),
            static_cast<u32>(order.weights.rows > 0 ? element_bytes(order.weights.dtype) : 0),
            places.global(order.weights.data),
            global(map.data),
            static_cast<u32>(map.rows * map.columns)};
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
    refuse("with {} as B: {}", name, error.what());
  }
  const Problem& problem = product.problem;
  arguments.push_back({problem.matrix_b(), layer.weights.data, name});
  arguments.push_back({problem.matrix_bias(), layer.bias.data, name + "'s bias"});
  add_scale_arguments(arguments, problem.b_scales, product.operands.b_scales, name, problem.k,
                      problem.batch);
  return product;
}

void add_combining(Program& program, const View& rows, const Order& order, const ConstView& weights,
                   bool weighs, const View& y) {
  const Matrix result = matrix_of(y);
  const int64_t pitch = rows.row_stride * result.element_bytes;
  const int64_t row_vectors = pitch / detail::vector_bytes;
  const int64_t vectors = y.rows * row_vectors;
  if (vectors == 0) return;
  if (vectors > max_extent) refuse("y must hold less than 32 GiB");

  const int in_flight = rows_in_flight[weights.columns <= 2 ? 0 : weights.columns <= 4 ? 1 : 2];
  const KernelSource kernel =
      combine_source(program.device().chip().target, y.dtype, weights.dtype, in_flight);
  program.add(kernel, ceil_div<int64_t>(vectors, detail::helper_threads),
              [=](const Program::Places& places) {
                return detail::CombineParams{places.global(rows.data),
                                             pitch,
                                             static_cast<u32>(rows.rows),
                                             places.global(order.places.data),
                                             order.picks,
                                             view_of(matrix_of(weights), weights.data),
                                             view_of(result, y.data),
                                             detail::FastDivisor::of(static_cast<u32>(row_vectors)),
                                             static_cast<u32>(vectors),
                                             static_cast<int>(y.columns),
                                             static_cast<int>(weights.columns),
                                             weighs,
                                             !result.column_major() && result.has_whole_vectors()};
              });
}

void record_routing(const Program& program, const Routing& routing, const View& y) {
  if (program.device().dry()) return;
  record([&] {
    return Fields{{"op", "moe_routing"},
                  {"dtype", std::string(name_of(routing.ids.dtype))},
                  {"b_dtype", std::string(name_of(routing.weights.dtype))},
                  {"out_dtype", std::string(name_of(y.dtype))}};
  });
}

}  // namespace

void add_moe(Program& program, const ConstView& x, const Experts& gate_up, const Experts& down,
             const Routing& routing, const View& y, const Options& options) {
  refuse_options("moe", options, {"activation", "gate", "epilogue", "a_scales"});
  const int64_t width = check_shapes(x, gate_up, down, routing, y, options);
  const int64_t choices = x.rows * routing.ids.columns;

  Order order = reserve_order(program, gate_up.weights.batch, choices);
  const DType inner = routing.input_format.value_or(x.dtype);
  // A 4-bit weight is widened much faster against whole rows.
  const bool by_rows = inner == DType::int8 || (is_fp8(inner) && is_4_bit(down.weights.dtype));
  const auto reserve = [&](DType dtype, int64_t count, int64_t columns) {
    return Activations(program, {{}, dtype}, {.rows = count, .columns = columns},
                       is_fp8(dtype) && !by_rows ? fp8_block : 0);
  };
  const Activations codes = reserve(inner, routing.input_format ? x.rows : 0, x.columns);
  const Activations hidden = reserve(inner, choices, width);
  // No product can find a whole row's scale.
  const Activations first = by_rows ? reserve(DType::bf16, choices, width) : hidden;
  const View rows = reserve(y.dtype, choices, y.columns).values;

  std::vector<Argument> arguments{
      {matrix_of(x), x.data, "x", false, true},  // it is read before y is written
      {matrix_of(routing.expert_map), routing.expert_map.data, "the expert map"},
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
    order.weights = {program.reserve(choices * element_bytes(dtype)), dtype, choices, 1, 1, 0};
    weighing = {"acc * weight", {{"weight", order.weights}}};
  }
  const Groups groups{Grouping::rows, order.ends};
  const auto multiplied = [&](Experts layer, const char* name) {
    if (!routing.input_format || !is_float(layer.weights.dtype)) return layer;
    arguments.push_back({matrix_of(layer.weights), layer.weights.data, name});
    const Weights weights(program, {{}, inner}, layer, name);
    std::tie(layer.weights, layer.scales) = std::tie(weights.values, weights.scales);
    return layer;
  };
  const std::array products{
      describe_layer("gate_up", routing.input_format ? ConstView(codes.values) : x,
                     multiplied(gate_up, "gate_up"), first.values,
                     {.activation = options.activation,
                      .precision = options.precision,
                      .a_scales = routing.input_format ? codes.input_scales() : options.a_scales,
                      .d_scales = first.scales,
                      .gate = options.gate,
                      .epilogue = options.epilogue,
                      .groups = groups,
                      .a_rows = order.tokens},
                     arguments),
      describe_layer("down", hidden.values, multiplied(down, "down"), rows,
                     {.precision = options.precision,
                      .a_scales = hidden.input_scales(),
                      .epilogue = weighing,
                      .groups = groups},
                     arguments)};
  if (is_code(x.dtype))
    add_scale_arguments(arguments, products[0].problem.a_scales, products[0].operands.a_scales, "x",
                        x.columns, 1);
  program.use(arguments);

  if (choices > 0) {
    if (routing.input_format) add_quantize(program, x, codes.values, codes.scales);
    std::vector<LaunchPlan> plans;
    for (const LayerProduct& product : products) check_operands(product.problem, product.operands);
    for (const LayerProduct& product : products) {
      if (program.plans_products)
        plans.push_back(plan_for(program.device(), product.problem, options));
    }
    const auto can_pick = [](const LaunchPlan& plan) { return walks_quickly(plan.config().spec); };
    if (order.weights.rows == 0 && routing.expert_map.rows == 0 &&
        std::ranges::all_of(plans, can_pick))
      order.picks = picks_of(routing.ids, gate_up.weights.batch);
    if (order.picks.id_bytes == 0) add_routing(program, routing, order);
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (i == 1 && by_rows) add_quantize(program, first.values, hidden.values, hidden.scales);
      program.add(plans[i], products[i].operands, order.picks);
    }
    for (const int threads : route_threads)
      load_with_menus(program.device(), routing_kernel(program, routing.ids, threads));
  }
  add_combining(program, rows, order, routing.weights, order.weights.rows == 0, y);
  record_routing(program, routing, y);
}

void add_combined_matmul(Program& program, const ConstView& a, const ConstView& b,
                         const ConstView& places, const View& y, const Options& options) {
  const View rows =
      Activations(program, {{}, y.dtype}, {.rows = a.rows, .columns = y.columns}).values;
  if (places.dtype != DType::int32 || (a.rows > 0 && !is_contiguous(places)) ||
      places.rows * places.columns != a.rows)
    refuse("the places must be contiguous int32s, one for each row");
  add_matmul(program, a, b, rows, options);
  program.use({{matrix_of(places), places.data, "the places"}, {matrix_of(y), y.data, "y", true}});
  ConstView unused = places;  // the kernel loads weights in any case
  unused.dtype = DType::f32;
  add_combining(program, rows, {.places = places}, unused, false, y);
  record_routing(program, {places, unused}, y);
}

std::vector<KernelSource> routing_sources(const Fields& row, Target target) {
  const auto type = [&](const char* name, unsigned traits) {
    const DType dtype = parse_dtype(word(row, name, ""));
    require_type(dtype, traits, name);
    return dtype;
  };
  std::vector<KernelSource> all;
  for (const int threads : route_threads) {
    for (const bool contiguous : {false, true})
      all.push_back(route_source(target, type("dtype", TypeInfo::index), contiguous, threads));
  }
  for (const int in_flight : rows_in_flight)
    all.push_back(combine_source(target, type("out_dtype", TypeInfo::narrow),
                                 type("b_dtype", TypeInfo::narrow), in_flight));
  return all;
}

}  // namespace gemmloom
