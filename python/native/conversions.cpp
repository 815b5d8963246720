#include "conversions.hpp"

#include "operations/conversions.hpp"

#include <fmt/core.h>

#include "batches.hpp"
#include "coding.hpp"
#include "operations/preshuffle.hpp"
#include "options.hpp"
#include "problem/problem.hpp"

namespace gemmloom::python {
namespace {

/// Calls `step` for each batch of A and D.
template <class Step>
void convert(const ArraySet& arrays, Exchange& exchange, const Step& step) {
  const Array& from = arrays[Role::a];
  const Array& to = arrays[Role::d];
  if (from.shape != to.shape) {
    throw InvalidArgument(fmt::format("{} has shape {}, but {} has shape {}", from.name,
                                      text_of(from.shape), to.name, text_of(to.shape)));
  }
  if (to.empty()) return;
  const Batches batches(arrays, /*linear=*/false);
  exchange.on_device([&](Device& device) {
    for (std::int64_t i = 0; i < batches.count(); ++i) step(device, batches, batches[i]);
  });
}

}  // namespace

void quantize_array(nb::handle kind, nb::handle x, nb::handle data, nb::handle coding,
                    std::string_view rule) {
  Exchange exchange(kind, x, "x");
  ArraySet arrays;
  const Array values = exchange.first();
  const bool readable = values.empty() || values.has_distinct_elements(values.dimensions() - 2);
  arrays.add(Role::a, readable ? values : exchange.compact(x, "x"));
  add_coded(arrays, Role::d, "data", data, coding, exchange);
  const ScaleRule scale_rule = parse_scale_rule(rule);
  convert(arrays, exchange, [&](Device& device, const Batches& batches, const Views& views) {
    quantize(device, views[Role::a], views[Role::d], batches.output_scales(views, scale_rule),
             exchange.stream());
  });
}

void dequantize_array(nb::handle kind, nb::handle data, nb::handle coding, nb::handle values) {
  Exchange exchange(kind, data, "data");
  ArraySet arrays;
  add_coded(arrays, Role::a, "data", data, coding, exchange);
  arrays.add(Role::d, exchange.read(values, "the result"));
  convert(arrays, exchange, [&](Device& device, const Batches& batches, const Views& views) {
    dequantize(device, views[Role::a], batches.scales(views, Role::a), views[Role::d],
               exchange.stream());
  });
}

nb::object preshuffle_array(nb::handle kind, nb::handle data, nb::handle coding,
                            nb::handle input_dtype, nb::handle input_format, nb::handle gate,
                            nb::handle out) {
  const DType input = input_format.is_none() ? read_out_dtype(input_dtype).value_or(DType::bf16)
                                             : read_format(input_format);
  Options options;
  options.gate = read_gate(gate);
  if (input_format.equal(nb::str("mxfp8")) || input_format.equal(nb::str("mxfp4")))
    options.a_scales = {{.dtype = DType::e8m0, .rows = 1}, 1, 32};
  Exchange exchange(kind, data, "weight");
  ArraySet arrays;
  add_coded(arrays, Role::b, "weight", data, coding, exchange);
  if (arrays[Role::b].empty()) return nb::none();

  // The weight is viewed as in a product with one row for each of its matrices.
  const Shape& shape = arrays[Role::b].shape;
  Array row{"x", nullptr, input, shape, Shape(shape.size(), 0)};
  row.shape[shape.size() - 2] = 1;
  arrays.add(Role::a, row);
  row.shape.back() = shape[shape.size() - 2];
  arrays.add(Role::d, row);
  const Batches batches(arrays, /*linear=*/true);
  Views views = batches[0];
  options.b_scales = batches.scales(views, Role::b);
  options.stream = exchange.stream();

  std::size_t bytes = 0;
  exchange.on_device([&](Device& device) {
    bytes = preshuffled_bytes(device.chip(), input, views[Role::b], options);
  });
  if (bytes == 0) return nb::none();
  const Shape size{static_cast<std::int64_t>(bytes)};
  nb::object result = out.is_none() ? exchange.make(size, "uint8") : nb::borrow(out);
  const Array copy = exchange.read(result, "out", Holds::bytes);
  if (copy.shape != size) throw InvalidArgument("out was not preshuffled for this chip and weight");
  void* to = copy.data;
  exchange.on_device(
      [&](Device& device) { preshuffle(device, input, views[Role::b], to, options); });
  return result;
}

}  // namespace gemmloom::python
