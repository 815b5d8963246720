// Products: plain, in groups, in a list, and in a layer of experts.
#include "call.hpp"
#include "problem/expression.hpp"

namespace gemmloom::python {
namespace {

/// The bias and the residual have these names for every caller.
constexpr OperandNames matmul_names{"a", "b", "c", "out", "bias", "residual"};
constexpr OperandNames linear_names{"x", "weight", "bias", "out", "bias", "residual"};
constexpr OperandNames grouped_names{"x", "weights", "c", "out", "bias", "residual"};

bool is_plain_int8(const ArraySet& arrays, Role factor) {
  return arrays[factor].dtype == DType::int8 && !arrays.has(scale_of(factor));
}

/// Reads what `linear` and `grouped_linear` take beyond floats, and returns the result's type.
DType check_types(Call& call, const ArraySet& arrays, nb::handle weight) {
  const Array &a = arrays[Role::a], &b = arrays[Role::b];
  if (is_plain_int8(arrays, Role::a) || is_plain_int8(arrays, Role::b)) {
    const bool to_int32 =
        call.dtype("out_dtype", TypeInfo::floats | TypeInfo::index).value_or(DType::int32) ==
            DType::int32 &&
        (!call.has("out") || call.read("out", Holds::results).dtype == DType::int32);
    if (is_plain_int8(arrays, Role::a) && is_plain_int8(arrays, Role::b) && to_int32 &&
        !call.has("input_format") && !call.has("out_format"))
      return DType::int32;
    refuse_type(is_plain_int8(arrays, Role::a) ? a : b,
                "plain int8 meets only int8, and gives int32: scales need a Quantized");
  }
  const Format* input = call.format("input_format");
  if (input != nullptr && is_code(a.dtype))
    refuse("x is already a Quantized, so there can be no input_format");
  if (input != nullptr) call.options.input_format = input->name;
  const DType dtype = call.result_type(a, b);
  call.check_use(weight, b.name, input != nullptr ? input->codes : a.dtype, call.options.gate);
  return dtype;
}

int64_t gated_width(const Array& weight, int64_t n, Gate gate) {
  if (gate == Gate::none) return n;
  if (n % 2 == 0) return n / 2;
  refuse("{} has shape {}, but a gate needs a weight of an even N", weight.name,
         text_of(weight.shape));
}

/// Adds D. Its blocks, if it is quantised, are as wide as those of the weight, which is N x K.
void add_result(Call& call, ArraySet& arrays, const Shape& shape, DType dtype) {
  const Format* format = call.format("out_format");
  if (format == nullptr) return arrays.add(Role::d, call.result(shape, dtype));
  if (shape.size() < 2) refuse("with out_format, x must be an array of at least 2 dimensions");
  const int64_t width = format->block > 0                 ? format->block
                        : arrays.has(Role::b_group_index) ? 0
                                                          : arrays.b_blocks.columns;
  call.add_coded_result(arrays, shape, *format, {1, width}, format->scale_type,
                        format->block > 0 ? "uint8" : "float32");
  call.options.d_scales.rule = format->rule;
}

/// The kernels' bias is one row that lies apart from D. Any other takes C's place, and then this
/// returns true.
bool place_bias(ArraySet& arrays, Options& options) {
  const Array& bias = arrays[Role::bias];
  const int rows = bias.dimensions() - (arrays[Role::b].dimensions() > 1 ? 2 : 1);
  const bool by_rows = arrays[Role::a].dimensions() > 1 && bias.stride(rows) != 0;
  if (by_rows && bias.dtype == DType::f32 && element_bytes(arrays[Role::d].dtype) <= 2)
    refuse_type(bias, "must have the result's type unless it is the same for every row");
  if (!arrays.has(Role::c) && options.gate == Gate::none &&
      (by_rows || bias.data == arrays[Role::d].data)) {
    arrays.recast(Role::bias, Role::c);
    options.beta = 1;
    return true;
  }
  if (!by_rows) return false;
  refuse("bias has shape {}, but with c or a gate it must be the same for every row",
         text_of(bias.shape));
}

/// Each batched product checks its own operands exactly. This covers one's writes to another's.
void check_apart(const ArraySet& arrays, bool reads_c) {
  const Array& out = arrays[Role::d];
  for (const auto& [role, input] : arrays) {
    if (role == Role::d || (role == Role::c && !reads_c) || !out.may_overlap(input)) continue;
    const bool in_place =
        input.data == out.data && input.shape == out.shape && input.strides == out.strides;
    if (in_place && (role == Role::c || role == Role::residual)) continue;
    refuse("out overlaps {}: give out memory of its own", input.name);
  }
}

/// One row, or a row for each expert.
ConstView experts_bias(Call& call, std::string_view name, DType dtype, const Array& weights) {
  const std::optional<Array> bias = call.addend(name, dtype, {weights.shape[0], weights.shape[1]});
  if (!bias) return {};
  bias->dimensions() == 1 ? require_shape(*bias, {weights.shape[1]})
                          : require_shape(*bias, {weights.shape[0], weights.shape[1]});
  const View rows = view_of(*bias);
  return as_packed(
      {rows.data, rows.dtype, 1, rows.columns, 0, rows.column_stride, rows.rows, rows.row_stride});
}

ConstView matrix_addend(Call& call, std::string_view name, DType dtype, const Shape& shape) {
  const std::optional<Array> addend = call.addend(name, dtype, shape);
  return addend ? view_of(addend->broadcast(shape)) : View{};
}

}  // namespace

void product(Call& call) {
  const bool linear = call.at("linear").ptr() == Py_True;
  OperandNames names = linear ? linear_names : matmul_names;
  Options& options = call.options;
  ArraySet arrays;
  call.add_factor(arrays, Role::a, call.at("a"), names.a, true, Holds::factors);
  call.add_factor(arrays, Role::b, call.at("b"), names.b, linear, Holds::factors);
  const DType dtype = check_types(call, arrays, call.at("b"));
  const Shape sums = result_shape(arrays[Role::a], arrays[Role::b], linear);
  Shape shape = sums;
  if (linear) shape.back() = gated_width(arrays[Role::b], sums.back(), options.gate);
  for (const auto& [role, name] :
       {std::pair(Role::c, "c"), {Role::bias, "bias"}, {Role::residual, "residual"}}) {
    if (const auto addend = call.addend(name, dtype, role == Role::bias ? sums : shape))
      arrays.add(role, *addend);
  }
  const std::vector<Array> tensors = call.epilogue_tensors(shape);
  for (std::size_t i = 0; i < tensors.size(); ++i) arrays.add(Role::tensor + i, tensors[i]);
  add_result(call, arrays, shape, dtype);
  const std::vector<Array> outputs = call.epilogue_outputs(shape, dtype);
  const Role first_output = Role::tensor + tensors.size();
  for (std::size_t i = 0; i < outputs.size(); ++i) arrays.add(first_output + i, outputs[i]);
  if (arrays[Role::d].empty()) return;
  if (arrays.has(Role::bias) && place_bias(arrays, options)) names.c = names.bias;

  const Batches batches(arrays, linear,
                        Expression(options.epilogue, options.gate != Gate::none).reads("row"));
  if (batches.count() > 1) check_apart(arrays, options.beta != 0);
  call.queue([&](Program& program) {
    for (int64_t index = 0; index < batches.count(); ++index) {
      const Views views = batches[index];
      if (options.beta != 0) options.c = views[Role::c];
      options.bias = views[Role::bias];
      options.residual = views[Role::residual];
      options.a_scales = arrays.scales(views, Role::a, linear);
      options.b_scales = arrays.scales(views, Role::b, linear);
      options.d_scales = arrays.output_scales(views, options.d_scales.rule);
      options.b_preshuffled = arrays.b_preshuffled;
      for (std::size_t i = 0; i < tensors.size(); ++i)
        options.epilogue.tensors[i].view = views[Role::tensor + i];
      for (std::size_t i = 0; i < outputs.size(); ++i)
        options.epilogue.outputs[i].view = views[first_output + i];
      add_matmul(program, views[Role::a], views[Role::b], views[Role::d], options, names);
    }
  });
}

void grouped_linear(Call& call) {
  const bool masked = call.has("counts");
  if (masked == call.has("offsets")) refuse("give offsets or counts, but not both");
  Options& options = call.options;
  ArraySet arrays;
  call.add_factor(arrays, Role::a, call.at("x"), "x", true);
  call.add_factor(arrays, Role::b, call.at("weights"), "weights", true);
  const Array &x = arrays[Role::a], &weights = arrays[Role::b];
  masked ? require_shape(x, {"experts", "capacity", "K"}, "with counts, ")
         : require_shape(x, {"rows", "K"}, "with offsets, ");
  require_shape(weights, {masked ? Size(x.shape[0]) : "experts", "N", x.shape.back()});
  const char* sizes = masked ? "counts" : "offsets";
  options.groups = {masked ? Grouping::masked : Grouping::rows,
                    view_of(call.indices(call.at(sizes), sizes, weights.shape[0]))};
  const DType dtype = check_types(call, arrays, call.at("weights"));
  Shape shape = x.shape;
  if (call.has("rows")) {
    const Array rows = call.indices(call.at("rows"), "rows", "rows");
    shape[shape.size() - 2] = rows.shape[0];
    options.a_rows = view_of(rows);
  }
  shape.back() = gated_width(weights, weights.shape[1], options.gate);
  options.bias = experts_bias(call, "bias", dtype, weights);
  options.residual = matrix_addend(call, "residual", dtype, shape);
  call.epilogue_tensors(shape);
  ConstView places;
  if (call.has("places")) {
    const Array given = call.read("places", Holds::indices);
    require_shape(given, {"tokens", "choices"});
    if (masked || call.has("rows") || call.has("out_format"))
      refuse("places go with offsets alone");
    places = view_of(given);
    shape[0] = places.rows;
  }
  add_result(call, arrays, shape, dtype);
  call.epilogue_outputs(shape, dtype);

  Factor a = factor_of(arrays, Role::a), b = factor_of(arrays, Role::b);
  const Factor d = factor_of(arrays, Role::d);
  const bool clears = !call.has("out");
  if (weights.shape[0] == 0 && clears) {
    // No row is in a group, and a product of no terms writes zeros.
    options = {.emulator_limit = options.emulator_limit, .d_scales = options.d_scales};
    const DType input = is_code(dtype) ? DType::bf16 : dtype;
    a = {{nullptr, input, d.view.rows, 0}};
    b = {{nullptr, input, 0, d.view.columns}};
  }
  options.a_scales = a.scales;
  options.b_scales = b.scales;
  options.b_preshuffled = b.preshuffled;
  options.d_scales = {writable(d.scales.values), d.scales.block_rows, d.scales.block_columns,
                      options.d_scales.rule};
  call.queue([&](Program& program) {
    call.has("places")
        ? add_combined_matmul(program, a.view, b.view, places, d.view, options)
        : add_matmul(program, a.view, b.view, d.view, options, grouped_names, clears);
  });
}

void grouped_weight_grad(Call& call) {
  ArraySet arrays;
  call.add_factor(arrays, Role::a, call.at("dy"), "dy", false);
  call.add_factor(arrays, Role::b, call.at("x"), "x", false);
  const Array &dy = arrays[Role::a], &x = arrays[Role::b];
  require_shape(dy, {"rows", "N"});
  const bool picks_x = call.has("x_rows");
  if (picks_x && call.has("dy_rows")) refuse("give dy_rows or x_rows, but not both");
  const char* picks = picks_x ? "x_rows" : "dy_rows";
  require_shape(x, {call.has(picks) ? Size("rows") : dy.shape[0], "K"});
  if (call.has(picks))
    call.options.a_rows = view_of(call.indices(call.at(picks), picks, (picks_x ? dy : x).shape[0]));
  const Array offsets = call.indices(call.at("offsets"), "offsets", "experts");
  call.options.groups = {Grouping::depth, view_of(offsets)};
  const Shape shape{offsets.shape[0], dy.shape[1], x.shape[1]};
  const DType dtype = call.result_type(dy, x);
  const ConstView c = matrix_addend(call, "c", dtype, shape);
  if (call.options.beta != 0) call.options.c = c;
  const View d = view_of(call.result(shape, dtype));
  // As `linear` has them, with K last.
  for (const Role factor : {Role::a, Role::b}) {
    for (const Role each : {factor, scale_of(factor)}) {
      if (arrays.has(each)) arrays[each].transpose();
    }
    arrays.blocks_of(factor) = arrays.blocks_of(factor).transposed();
  }
  const Factor a = factor_of(arrays, Role::a), b = factor_of(arrays, Role::b);
  call.options.a_scales = a.scales;
  call.options.b_scales = b.scales;
  call.queue([&](Program& program) {
    if (!picks_x)
      return add_matmul(program, a.view, b.view, d, call.options, {"dy", "x", "c", "out"});
    call.options.c = c.rows != 0 ? transposed(call.options.c) : c;  // only A is gathered
    add_matmul(program, transposed(b.view), transposed(a.view), transposed(d), call.options,
               {"x", "dy", "c", "out"});
  });
}

void matmul_list(Call& call) {
  const nb::handle lefts = call.at("a"), rights = call.at("b");
  std::vector<ListedProduct> products;
  std::list<std::string> names;
  for (std::size_t i = 0; i < nb::len(lefts); ++i) {
    const std::string& left = names.emplace_back(fmt::format("a[{}]", i));
    const std::string& right = names.emplace_back(fmt::format("b[{}]", i));
    const Array a = call.read(nb::object(lefts[i]), left, Holds::floats, true);
    const Array b = call.read(nb::object(rights[i]), right, Holds::floats, true);
    require_shape(a, {"M", "K"});
    require_shape(b, {a.shape[1], "N"});
    products.push_back({view_of(a), view_of(b),
                        view_of(call.result({a.shape[0], b.shape[1]}, call.result_type(a, b)))});
  }
  call.queue([&](Program& program) { add_list(program, products, call.options); });
}

void moe(Call& call) {
  ArraySet first, second;
  call.add_factor(first, Role::a, call.at("x"), "x", true);
  const Array& x = first[Role::a];
  if (x.dtype == DType::f64) refuse_type(x, "must be bfloat16, float16 or float32");
  call.add_factor(first, Role::b, call.at("gate_up"), "gate_up", true);
  call.add_factor(second, Role::b, call.at("down"), "down", true);
  const Array &gate_up = first[Role::b], &down = second[Role::b];
  const Array ids = call.read("topk_ids", Holds::indices), weights = call.read("topk_weights");
  if (weights.dtype == DType::f64) refuse_type(weights, "must be bfloat16, float16 or float32");
  require_shape(x, {"tokens", "hidden"});
  require_shape(gate_up, {"experts", "N", x.shape[1]});
  require_shape(down, {gate_up.shape[0], "hidden",
                       gated_width(gate_up, gate_up.shape[1], call.options.gate)});
  require_shape(ids, {x.shape[0], "choices"});
  require_shape(weights, {ids.shape[0], ids.shape[1]});

  Routing routing{view_of(ids), view_of(weights)};
  if (const Format* format = call.format("input_format")) {
    if (format->block > 0 || is_4_bit(format->codes))
      refuse("input_format must be an FP8 type or int8, not '{}'", format->name);
    routing.input_format = format->codes;
  }
  if (call.has("expert_map"))
    routing.expert_map = view_of(call.indices(call.at("expert_map"), "expert_map", "ids"));
  call.result_type(x, gate_up);
  const DType dtype = call.result_type(x, down), inner = routing.input_format.value_or(x.dtype);
  const auto experts = [&](const ArraySet& arrays, const char* bias, DType sums, Gate gate) {
    const Array& own = arrays[Role::b];
    call.check_use(call.at(own.name), own.name, inner, gate);
    const Factor factor = factor_of(arrays, Role::b);
    return Experts{factor.view, factor.scales, experts_bias(call, bias, sums, own),
                   factor.preshuffled};
  };
  const Experts up = experts(first, "gate_up_bias", inner, call.options.gate);
  const Experts back = experts(second, "down_bias", dtype, Gate::none);
  call.epilogue_tensors({1, down.shape[2]});
  const View y = view_of(call.result({x.shape[0], down.shape[1]}, dtype));
  const Factor tokens = factor_of(first, Role::a);
  call.options.a_scales = tokens.scales;
  call.queue(
      [&](Program& program) { add_moe(program, tokens.view, up, back, routing, y, call.options); });
}

}  // namespace gemmloom::python
