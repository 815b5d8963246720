// Contractions and convolutions.
#include "call.hpp"

namespace gemmloom::python {
namespace {

Shape shape_from(const TensorSizes& sizes) { return {sizes.begin(), sizes.end()}; }

ConstTensor tensor_addend(Call& call, std::string_view name, DType dtype, const Shape& shape) {
  const std::optional<Array> addend = call.addend(name, dtype, shape);
  return addend ? tensor_of(addend->broadcast(shape)) : Tensor{};
}

bool is_channels_last(const Array& array) {
  bool any = false;
  for (int i = 2; i < array.dimensions(); ++i) {
    if (array.shape[i] > 1 && array.strides[1] >= array.strides[i]) return false;
    any = any || array.shape[i] > 1;
  }
  return any && array.shape[1] > 1;
}

Convolution convolution_of(const Call& call) {
  const auto steps = [&](const char* name) {
    TensorSizes values = call.numbers(name);
    if (!values.empty()) return values;
    refuse("{} has no values: give one, or one for each spatial dimension", name);
  };
  const TensorSizes groups = call.numbers("groups");
  if (groups.size() != 1) refuse_kind("groups must be one whole number");
  Convolution convolution{steps("stride"), {0}, steps("dilation"), groups[0]};
  if (!nb::isinstance<nb::str>(call.at("padding"))) {
    convolution.padding = steps("padding");
    return convolution;
  }
  const auto word = call.option<std::string_view>("padding", "a string");
  if (word != "same" && word != "valid") refuse("padding must be same or valid, not '{}'", word);
  convolution.same_padding = word == "same";
  return convolution;
}

/// `other` names the factor that meets dy, and `like` that whose order the result takes.
void conv_grad(Call& call, const char* other, const char* like,
               decltype(add_conv_input_grad)& add) {
  const Array dy = call.read("dy"), factor = call.read(other);
  const Convolution convolution = convolution_of(call);
  const bool of_input = &add == &add_conv_input_grad;
  const TensorSizes shape =
      Call::numbers(call.at("shape"), of_input ? "input_shape" : "weight_shape");
  const TensorSizes given = tensor_of(factor).shape;
  const TensorSizes y = conv_shape(of_input ? shape : given, of_input ? given : shape, convolution);
  require_shape(dy, {y.begin(), y.end()});
  const Array out = call.result(shape_from(shape), call.result_type(dy, factor),
                                is_channels_last(call.read(like)));
  call.queue([&](Program& program) {
    add(program, tensor_of(dy), tensor_of(factor), tensor_of(out), convolution, call.options);
  });
}

}  // namespace

void einsum(Call& call) {
  const auto spec = call.option<std::string_view>("spec", "a string, such as 'ij,jk->ik'");
  const Array left = call.read("a"), right = call.read("b");
  const Tensor a = tensor_of(left), b = tensor_of(right);
  const Shape shape = shape_from(einsum_shape(spec, a.shape, b.shape));
  const DType dtype = call.result_type(left, right);
  const ConstTensor c = tensor_addend(call, "c", dtype, shape);
  const Tensor d = tensor_of(call.result(shape, dtype));
  call.queue([&](Program& program) { add_einsum(program, spec, a, b, d, call.options, c); });
}

void conv(Call& call) {
  const Array images = call.read("x"), filters = call.read("weight");
  const Tensor x = tensor_of(images), weight = tensor_of(filters);
  const Convolution convolution = convolution_of(call);
  const Shape shape = shape_from(conv_shape(x.shape, weight.shape, convolution));
  const DType dtype = call.result_type(images, filters);
  if (const std::optional<Array> bias = call.addend("bias", dtype, {shape[1]})) {
    require_shape(*bias, {shape[1]});
    call.options.bias = view_of(*bias);
  }
  const ConstTensor residual = tensor_addend(call, "residual", dtype, shape);
  call.epilogue_tensors({shape[1]});
  const Tensor y = tensor_of(call.result(shape, dtype, is_channels_last(images)));
  call.queue([&](Program& program) {
    add_conv(program, x, weight, y, convolution, call.options, residual);
  });
}

void conv_input_grad(Call& call) { conv_grad(call, "weight", "dy", add_conv_input_grad); }
void conv_weight_grad(Call& call) { conv_grad(call, "x", "x", add_conv_weight_grad); }

}  // namespace gemmloom::python
