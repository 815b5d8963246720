// Quantising, dequantising and preshuffling.
#include "call.hpp"

namespace gemmloom::python {
namespace {

/// Calls `add` with each batch of A and D.
void convert(Call& call, const ArraySet& arrays,
             const std::function<void(Program&, const Views&)>& add) {
  if (arrays[Role::d].empty()) return;
  const Batches batches(arrays, /*linear=*/false);
  call.queue([&](Program& program) {
    for (int64_t i = 0; i < batches.count(); ++i) add(program, batches[i]);
  });
}

}  // namespace

void quantize(Call& call) {
  const Format& format = format_named(call.option<std::string_view>("format", "a string"));
  const Array x = call.read(call.at("x"), "x", Holds::floats, true);
  if (x.dtype == DType::f64) refuse_type(x, "must be bfloat16, float16 or float32");
  if (x.dimensions() < 2) require_shape(x, {"...", "rows", "columns"});
  const TensorSizes sides = call.numbers("block");
  const Blocks blocks{sides.at(0), sides.at(1)};
  const ScaleRule rule = parse_scale_rule(call.option<std::string_view>("rule", "a string"));
  if (call.has("scale") != (rule == ScaleRule::given))
    refuse("rule must be ratio, round_up or ocp");

  ArraySet arrays;
  arrays.add(Role::a, x);
  const std::optional<DType> fixed =
      format.block > 0 ? std::optional(format.scale_type) : std::nullopt;
  if (call.has("scale")) call.add_grid(arrays, Role::d_scale, call.at("scale"), x, blocks, fixed);
  const auto dtype = call.option<std::string_view>("scale_dtype", "a type");
  const DType scale_type = fixed ? *fixed : call.dtype("scale_dtype", TypeInfo::scale).value();
  call.add_coded_result(arrays, x.shape, format, blocks,
                        call.has("scale") ? std::nullopt : std::optional(scale_type), dtype);
  convert(call, arrays, [&](Program& program, const Views& views) {
    add_quantize(program, views[Role::a], views[Role::d], arrays.output_scales(views, rule));
  });
}

void quantize_ways(Call& call) {
  const Format& format = format_named(call.option<std::string_view>("format", "a string"));
  if (!is_fp8(format.codes) || format.block > 0) refuse("format must be an FP8 type");
  const Array x = call.read(call.at("x"), "x", Holds::floats, true);
  if (x.dimensions() != 3) require_shape(x, {"rows", "columns"});
  const ConstView from = view_of(x);
  ConstView picks;
  if (call.has("picks")) picks = view_of(call.indices(call.at("picks"), "picks", "rows"));
  const auto way = [&](const char* name, int64_t rows, int64_t columns) {
    if (!call.option<bool>(name, "True or False")) return BlockCodes{};
    const auto matrices = [&](Shape shape) {
      if (x.dimensions() == 3) shape.insert(shape.begin(), from.batch);
      return shape;
    };
    const int64_t blocks = ceil_div(columns, fp8_block);
    Array codes = call.make(matrices({rows, blocks * fp8_block}),
                            info_of(format.codes).framework_name, Holds::bytes);
    codes.dtype = format.codes;
    codes.shape.back() = columns;
    // Neighbouring lanes read the scales of neighbouring rows.
    const Array scales = call.make(matrices({blocks, rows}), "float32", Holds::floats);
    return codes.empty() ? BlockCodes{} : BlockCodes{view_of(codes), transposed(view_of(scales))};
  };
  const BlockCodes along = way("along", from.rows, from.columns);
  const BlockCodes down = way("down", from.columns, call.has("picks") ? picks.columns : from.rows);
  call.queue([&](Program& program) { add_quantize_ways(program, from, picks, along, down); });
}

void dequantize(Call& call) {
  ArraySet arrays;
  call.add_factor(arrays, Role::a, call.at("a"), "data", std::nullopt);
  arrays.add(Role::d, call.result(arrays[Role::a].shape,
                                  call.dtype("dtype", TypeInfo::narrow).value_or(DType::f32)));
  convert(call, arrays, [&](Program& program, const Views& views) {
    add_dequantize(program, views[Role::a], arrays.scales(views, Role::a, false), views[Role::d]);
  });
}

void preshuffle(Call& call) {
  Options& options = call.options;
  const Format* format = call.format("input_format");
  if (format != nullptr && call.has("input_dtype"))
    refuse("give input_dtype or input_format, but not both");
  const DType input = format != nullptr
                          ? format->codes
                          : call.dtype("input_dtype", TypeInfo::narrow).value_or(DType::bf16);
  if (format != nullptr) options.input_format = format->name;
  ArraySet arrays;
  call.add_factor(arrays, Role::b, call.at("weight"), "weight", true);
  if (arrays[Role::b].dimensions() > 3) require_shape(arrays[Role::b], {"experts", "N", "K"});
  if (arrays[Role::b].empty()) return;
  const Factor weight = factor_of(arrays, Role::b);
  options.b_scales = weight.scales;

  std::size_t bytes = 0;
  call.exchange.on_device([&](Device& device) {
    bytes = preshuffled_bytes(device.chip(), input, weight.view, options);
  });
  if (bytes == 0) return;
  const Shape size{static_cast<int64_t>(bytes)};
  const nb::object result = call.has("out")
                                ? nb::borrow(call.at("out"))
                                : call.exchange.make(python_shape(size), nb::str("uint8"));
  const Array copy = call.exchange.read(result, "out", Holds::bytes);
  if (copy.shape != size) refuse("out was not preshuffled for this chip and weight");
  call.results.append(result);
  call.results.append(nb::make_tuple(static_cast<int>(input), static_cast<int>(options.gate)));
  if (call.has("use") && !call.at("use").equal(call.results[1]))
    refuse("out was preshuffled for another use: its activations and gate must be the same");
  call.queue(
      [&](Program& program) { add_preshuffle(program, input, weight.view, copy.data, options); });
  call.program = nullptr;
}

}  // namespace gemmloom::python
