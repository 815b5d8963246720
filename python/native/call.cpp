// A call's options and results.
#include "call.hpp"

#include <charconv>

#include "backend/dry_run.hpp"
#include "select/request.hpp"
#include "support/text.hpp"

namespace gemmloom::python {
namespace {

nb::handle find(const Operation& operation, const nb::tuple& arguments, std::string_view name) {
  const auto place = std::ranges::find(operation.names, name) - operation.names.begin();
  return place < std::ssize(operation.names) ? arguments[place] : nb::handle();
}

std::string_view first_name(const Operation& operation, const nb::tuple& arguments) {
  return find(operation, arguments, "linear").ptr() == Py_True
             ? "x"
             : std::string_view(operation.names[0]);
}

}  // namespace

void refuse_type(const Array& array, std::string_view rule) {
  refuse_kind("{} is {}, but {}", array.name, python_name(array.dtype), rule);
}

int64_t emulator_limit() {
  int64_t limit = Options{}.emulator_limit;
  const char* setting = std::getenv("GEMMLOOM_EMULATOR_LIMIT");
  const std::string_view text = setting == nullptr ? "" : setting;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), limit);
  if (!text.empty() && (error != std::errc{} || end != text.end()))
    refuse("GEMMLOOM_EMULATOR_LIMIT must be a whole number, not '{}'", text);
  return limit;
}

nb::object leading_array(const Operation& operation, const nb::tuple& arguments) {
  nb::object first = arguments[0];
  if (first.type().is(operation.quantized)) return first.attr("_coding")[0];
  return operation.add == matmul_list ? first[0] : first;
}

Call::Call(const Operation& operation, nb::handle kind, const nb::tuple& arguments,
           std::vector<nb::object> made)
    : exchange(kind, leading_array(operation, arguments), first_name(operation, arguments)),
      operation_(operation),
      kind_(kind),
      arguments_(arguments),
      ready_(std::move(made)) {
  read_options();
}

nb::handle Call::at(std::string_view name) const {
  const nb::handle found = find(operation_, arguments_, name);
  return found.is_valid() ? found : Py_None;
}

void Call::read_options() {
  const auto takes = [&](const char* name) {
    return find(operation_, arguments_, name).is_valid();
  };
  const auto word = [&](const char* name) { return option<std::string_view>(name, "a string"); };
  const auto factor = [&](const char* name) {
    // An array would convert too, but by waiting for its GPU and dropping its gradient.
    if (!nb::isinstance<nb::float_>(at(name)) && !nb::isinstance<nb::int_>(at(name)) &&
        nb::hasattr(at(name), "__dlpack__"))
      refuse_kind("{} must be a number, not an array", name);
    return option<double>(name, "a number");
  };
  if (takes("alpha")) options.alpha = factor("alpha");
  options.beta = has("beta") ? factor("beta") : has("c") ? 1 : 0;
  if (options.beta != 0 && !has("c")) refuse("beta is not 0, so c must be given");
  if (takes("precision")) options.precision = parse_precision(word("precision"));
  if (takes("batch_invariant"))
    options.batch_invariant = option<bool>("batch_invariant", "True or False");
  if (has("config")) options.config = word("config");
  if (has("max_sms")) {
    options.max_sms = option<int>("max_sms", "a count or None");
    if (options.max_sms < 1) refuse("max_sms must be at least 1, not {}", options.max_sms);
  }
  if (has("gate")) options.gate = parse_gate(word("gate"));
  if (at("activation").type().is(operation_.epilogue)) {
    options.epilogue.expression = nb::cast<std::string_view>(at("activation").attr("_parts")[0]);
  } else if (has("activation")) {
    options.activation =
        parse_activation(option<std::string_view>("activation", "a string or an Epilogue"));
  }
  const nb::str none("none");
  if (none.equal(at("gate")) || none.equal(at("activation")))
    refuse("for no gate or activation, pass None and not 'none'");
  parse_request(options.config);
  options.stream = exchange.stream();
  if (exchange.device().type == dlpack::cpu) options.emulator_limit = emulator_limit();
}

TensorSizes Call::numbers(nb::handle given, std::string_view name) {
  const bool several = nb::isinstance<nb::tuple>(given) || nb::isinstance<nb::list>(given);
  TensorSizes all;
  for (const nb::handle each : several ? nb::borrow(given) : nb::make_tuple(given)) {
    if (PyIndex_Check(each.ptr()) == 0 ||
        (nb::hasattr(each, "__dlpack__") && nb::hasattr(each, "__len__")))
      refuse_kind("{} must be made of whole numbers, not {}", name, nb::repr(each).c_str());
    if (!nb::try_cast(each, all.emplace_back()))
      refuse("{} has {}, which is out of range", name, nb::repr(each).c_str());
  }
  return all;
}

std::optional<DType> Call::dtype(std::string_view name, unsigned traits) const {
  if (!has(name)) return std::nullopt;
  const nb::object named =
      kind_.is_none() ? nb::borrow(at(name)) : kind_.attr("dtype_name")(at(name));
  const auto word = nb::cast<std::string_view>(named);
  std::string choices;
  for (const TypeInfo& type : all_types()) {
    if (!is_any(type.dtype, traits) || type.dtype == DType::int64) continue;
    if (word == type.framework_name) return type.dtype;
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", type.framework_name);
  }
  refuse_kind("{} must be one of {}, not {}", name, choices, word);
}

const Format* Call::format(std::string_view name) const {
  if (!has(name)) return nullptr;
  try {
    return &format_named(option<std::string_view>(name, "a string"));
  } catch (const InvalidArgument& error) {
    refuse("{}: {}", name, error.what());
  }
}

DType Call::result_type(const Array& a, const Array& b) {
  const bool coded = is_code(a.dtype) || is_code(b.dtype) || has("input_format");
  if (a.dtype != b.dtype && !coded)
    refuse_type(a, fmt::format("{} is {}: they must have one type", b.name, python_name(b.dtype)));
  const Array& leader = is_code(a.dtype) || (has("input_format") && !is_code(b.dtype)) ? b : a;
  if (coded && (a.dtype == DType::f64 || b.dtype == DType::f64))
    refuse_type(a.dtype == DType::f64 ? a : b,
                "must be bfloat16, float16 or float32 to meet a Quantized");

  std::optional<DType> asked = dtype("out_dtype", TypeInfo::floats | TypeInfo::index);
  if (const Format* codes = format("out_format")) {
    if (has("out") || asked)
      refuse("out_format makes a new Quantized, so there is no out or out_dtype");
    if (!is_fp8(codes->codes)) refuse("out_format must be FP8 or mxfp8, not '{}'", codes->name);
    asked = codes->codes;
  } else if (has("out")) {
    const Array out = exchange.write(at("out"), "out", Holds::results);
    if (asked.value_or(out.dtype) != out.dtype)
      refuse_type(out, fmt::format("out_dtype is {}", python_name(*asked)));
    asked = out.dtype;
  }
  const bool brain_floats = kind_.is_none() || kind_.attr("prefers_bfloat16").ptr() == Py_True;
  const DType usual = !is_code(a.dtype)   ? a.dtype
                      : !is_code(b.dtype) ? b.dtype
                      : brain_floats      ? DType::bf16
                                          : DType::f32;
  const DType result = asked.value_or(usual);
  const bool only_codes = has("input_format") && is_code(b.dtype);
  if (!can_give(only_codes ? b.dtype : leader.dtype, result)) {
    const char* name = has("out_format") ? "out_format" : has("out") ? "out" : "out_dtype";
    refuse_type(leader, fmt::format("{} is {}, which it cannot give", name, python_name(result)));
  }
  return result;
}

Array Call::make(const Shape& shape, std::string_view dtype, Holds holds, bool channels_last) {
  const Result& result =
      made.emplace_back(Result{python_shape(shape), nb::cast(dtype), channels_last});
  const nb::object array = made.size() <= ready_.size()
                               ? ready_[made.size() - 1]
                               : exchange.make(result.shape, result.dtype, channels_last);
  results.append(array);
  return exchange.read(array, "out", holds);  // ours to write, even where every array is read-only
}

Array Call::result(const Shape& shape, DType dtype, bool channels_last) {
  if (!has("out")) return make(shape, python_name(dtype), Holds::results, channels_last);
  Array out = exchange.write(at("out"), "out", Holds::results);
  if (out.shape != shape)
    refuse("out has shape {}, but the result has shape {}", text_of(out.shape), text_of(shape));
  if (!out.empty() && !out.has_distinct_elements(0))
    refuse("out has strides {}, which are negative or make its elements overlap",
           text_of(out.strides));
  results.append(at("out"));
  return out;
}

std::vector<Array> Call::epilogue_outputs(const Shape& shape, DType dtype) {
  std::vector<Array> outputs;
  if (!has("outputs")) return outputs;
  if (shape.empty()) refuse("a single number has no outputs");
  for (const std::string& result :
       split_list(option<std::string_view>("outputs", "a string"), ' ')) {
    const std::vector<std::string> names = split_list(result, '|');
    Shape whole = shape;
    whole.back() *= std::ssize(names);
    Array part = make(whole, python_name(dtype), Holds::results);
    const bool alternates = options.gate == Gate::interleaved;
    part.shape = shape;
    part.strides.back() = alternates ? std::ssize(names) : 1;
    for (const std::string& name : names) {
      outputs.push_back(part);
      options.epilogue.outputs.push_back({name, part.dimensions() <= 3 ? view_of(part) : View{}});
      if (!part.empty()) part.data += part.bytes(alternates ? 1 : shape.back());
    }
  }
  if (options.epilogue.tensors.size() + outputs.size() > max_epilogue_tensors)
    refuse("the epilogue can have {} tensors and outputs", max_epilogue_tensors);
  return outputs;
}

void Call::add_coded_result(ArraySet& arrays, const Shape& shape, const Format& format,
                            const Blocks& blocks, std::optional<DType> scale_type,
                            std::string_view scales_stored_as) {
  const bool in_pairs = is_4_bit(format.codes);
  Shape stored = shape;
  if (in_pairs) stored.back() = (shape.back() + 1) / 2;
  const Array bytes =
      make(stored, in_pairs ? "uint8" : info_of(format.codes).framework_name, Holds::bytes);
  arrays.add(Role::d, bytes.as_codes(format.codes, shape.back() % 2 != 0));
  arrays.d_blocks = blocks;
  if (!scale_type) return;
  Array scales = make(blocks.grid(shape), scales_stored_as,
                      is_float(*scale_type) ? Holds::floats : Holds::bytes);
  scales.dtype = *scale_type;
  arrays.add(Role::d_scale, scales);
  if (format.has_outer_scale)
    arrays.add(Role::d_outer, make(Blocks{}.grid(shape), "float32", Holds::floats));
}

void Call::queue(const std::function<void(Program&)>& add) {
  if (kind_.is_none()) {
    Program checked(dry_run(find_chip("h100")), options.max_sms);
    checked.plans_products = false;
    return add(checked);
  }
  exchange.on_device([&](Device& device) {
    const auto built = std::make_shared<Program>(device, options.max_sms);
    add(*built);
    exchange.queue(*built);
    if (!exchange.has_copies()) program = built;
  });
}

}  // namespace gemmloom::python
