#include "operations.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <fmt/core.h>

#include "batches.hpp"
#include "coding.hpp"
#include "operations/operations.hpp"
#include "options.hpp"
#include "plan/plan_table.hpp"
#include "shapes.hpp"

namespace gemmloom::python {
namespace {

/// An array of up to three dimensions, as a batch of matrices.
View view_of(const Array& array) {
  const int rank = array.dimensions();
  if (rank > 3) {
    throw InvalidArgument(fmt::format("{} has {} dimensions, and can have 3", array.name, rank));
  }
  const auto extent = [&](int back) { return back <= rank ? array.shape[rank - back] : 1; };
  return as_packed({array.data, array.dtype, extent(2), extent(1), array.stride(rank - 2),
                    array.stride(rank - 1), extent(3), array.stride(rank - 3)});
}

View transposed(View view) {
  std::swap(view.rows, view.columns);
  std::swap(view.row_stride, view.column_stride);
  return as_packed(view);
}

Tensor tensor_of(const Array& array) {
  return {array.data,
          array.dtype,
          {array.shape.begin(), array.shape.end()},
          {array.strides.begin(), array.strides.end()}};
}

Array broadcast(Array array, const Shape& shape) {
  check_broadcast(array, shape);
  array.strides.insert(array.strides.begin(), shape.size() - array.shape.size(), 0);
  array.shape = shape;
  return array;
}

/// No `padding` stands for "same".
Convolution convolution_of(const TensorSizes& stride, const TensorSizes& padding,
                           const TensorSizes& dilation, std::int64_t groups) {
  return {stride, padding.empty() ? TensorSizes{0} : padding, dilation, groups, padding.empty()};
}

/// Matrices, with their scales if they are codes.
struct Factor {
  View view;
  Scales scales{};
  bool preshuffled = false;
};

/// One call's arguments, by name. One that the operation lacks is None.
class Call {
 public:
  /// The array `like` decides the device and the stream.
  Call(nb::handle kind, const nb::dict& arguments, nb::handle like, std::string_view name)
      : arguments_(arguments), exchange_(kind, like, name) {
    const nb::float_ one(1.0), zero(0.0);
    options = read_options(at("alpha", one), at("beta", zero), at("precision"), at("config"),
                           at("batch_invariant"), at("max_sms"));
    read_fusion(options, at("activation"), at("gate"), at("expression"));
    options.stream = exchange_.stream();
    if (exchange_.device().type == dlpack::cpu) options.emulator_limit = emulator_limit();
    if (!has("names")) return;
    const nb::handle names = at("names"), tensors = at("tensors");
    for (std::size_t i = 0; i < nb::len(names); ++i) {
      const auto called = nb::cast<std::string_view>(names[i]);
      const nb::object tensor = tensors[i];
      options.epilogue.tensors.push_back({std::string(called), view_of(read(tensor, called))});
    }
  }
  Call(nb::handle kind, const nb::dict& arguments, const char* first)
      : Call(kind, arguments, nb::object(arguments[first]), first) {}

  [[nodiscard]] nb::handle at(const char* name, nb::handle otherwise = Py_None) const {
    PyObject* found = PyDict_GetItemString(arguments_.ptr(), name);
    return found != nullptr ? nb::handle(found) : otherwise;
  }
  [[nodiscard]] bool has(const char* name) const { return !at(name).is_none(); }

  Array read(nb::handle object, std::string_view name, Holds holds = Holds::floats) {
    const Array array = exchange_.read(object, name, holds);
    return array.steps_backwards() ? exchange_.compact(object, name, holds) : array;
  }
  Array read(const char* name, Holds holds = Holds::floats) { return read(at(name), name, holds); }
  /// A result that we made is ours to write, even where every array is read-only.
  Array write(nb::handle object) {
    return has("new_result") ? exchange_.read(object, "out") : exchange_.write(object, "out");
  }

  /// An input whose elements may not share memory, as those of a matrix may not.
  Array distinct(nb::handle object, std::string_view name) {
    const Array array = exchange_.read(object, name);
    const bool readable = array.empty() || array.has_distinct_elements(array.dimensions() - 2);
    return readable ? array : exchange_.compact(object, name);
  }

  /// Codes are read as the `role` that they play. B is stored as N x K.
  Factor factor(const char* name, const char* coding, Role role) {
    const auto view = [&](const Array& array) {
      return role == Role::b ? transposed(view_of(array)) : view_of(array);
    };
    if (!has(coding)) return {view(role == Role::d ? write(at(name)) : distinct(at(name), name))};
    ArraySet arrays;
    add_coded(arrays, role, name, at(name), at(coding), exchange_);
    const Role scale = scale_of(role);
    const Blocks blocks = role == Role::b ? arrays.b_blocks.transposed() : arrays.blocks_of(role);
    Factor factor{
        view(arrays[role]),
        {view(arrays[scale]), blocks.rows, blocks.columns, blocks.row_offset, blocks.column_offset},
        arrays.b_preshuffled};
    if (role == Role::d) return factor;
    if (arrays.has(scale + 1)) factor.scales.zero_points = view(arrays[scale + 1]);
    if (arrays.has(scale + 2)) factor.scales.group_index = view_of(arrays[scale + 2]);
    return factor;
  }

  /// One row, or a row for each expert.
  ConstView bias(const char* name) {
    if (!has(name)) return {};
    const View rows = view_of(read(name));
    return as_packed({rows.data, rows.dtype, 1, rows.columns, 0, rows.column_stride, rows.rows,
                      rows.row_stride});
  }

  ConstView addend(const char* name, const View& d) {
    if (!has(name)) return {};
    return view_of(broadcast(read(name), {d.batch, d.rows, d.columns}));
  }
  ConstTensor addend(const char* name, const Array& d) {
    return has(name) ? tensor_of(broadcast(read(name), d.shape)) : Tensor{};
  }

  ConstView sizes(const char* name) {
    const Array array = exchange_.read(at(name), name, Holds::int32);
    const bool packed = view_of(array).column_stride == 1;
    return view_of(packed || array.empty() ? array
                                           : exchange_.compact(at(name), name, Holds::int32));
  }

  [[nodiscard]] Convolution convolution() const {
    return convolution_of(nb::cast<TensorSizes>(at("stride")), nb::cast<TensorSizes>(at("padding")),
                          nb::cast<TensorSizes>(at("dilation")),
                          nb::cast<std::int64_t>(at("groups")));
  }

  /// Queues what `bind` makes for the arrays' device.
  void run(const std::function<BoundCall(Device&)>& bind) {
    exchange_.on_device([&](Device& device) {
      const BoundCall call = bind(device);
      exchange_.with_workspace(device, call.workspace_bytes,
                               [&](void* workspace) { call.queue(exchange_.stream(), workspace); });
    });
  }

  void multiply(const View& a, const View& b, const View& d, const OperandNames& names) {
    const bool has_new_result = has("new_result");
    run([&](Device& device) -> BoundCall {
      Problem problem = describe(a, b, d, options);
      problem.clears_other_rows = has_new_result && problem.has_ragged_rows();
      const Operands operands = operands_of(a, b, d, options);
      check_operands(problem, operands, names);
      if (problem.empty()) return {};
      const LaunchPlan plan = plan_for(device, problem, options);
      return {plan.workspace_bytes(),
              [=](void* stream, void* workspace) { plan.queue(operands, stream, workspace); }};
    });
  }

  Options options;

 private:
  const nb::dict& arguments_;
  Exchange exchange_;
};

void run_grouped_linear(nb::handle kind, const nb::dict& arguments) {
  Call call(kind, arguments, "x");
  const Factor x = call.factor("x", "x_coding", Role::a);
  const Factor weights = call.factor("weights", "weights_coding", Role::b);
  const Factor out = call.factor("out", "out_coding", Role::d);
  Options& options = call.options;
  options.a_scales = x.scales;
  options.b_scales = weights.scales;
  options.b_preshuffled = weights.preshuffled;
  if (call.has("out_coding")) {
    const ConstView& scales = out.scales.values;
    options.d_scales = {
        {const_cast<void*>(scales.data), scales.dtype, scales.rows, scales.columns,
         scales.row_stride, scales.column_stride, scales.batch, scales.batch_stride},
        out.scales.block_rows,
        out.scales.block_columns,
        parse_scale_rule(nb::cast<std::string_view>(call.at("rule")))};
  }
  if (weights.view.batch == 0 && call.has("new_result")) {
    // No row is in a group, and a product of no terms writes zeros.
    options = {.stream = options.stream,
               .emulator_limit = options.emulator_limit,
               .d_scales = options.d_scales};
    const DType dtype = is_code(out.view.dtype) ? DType::bf16 : out.view.dtype;
    return call.multiply({nullptr, dtype, out.view.rows, 0}, {nullptr, dtype, 0, out.view.columns},
                         out.view, {});
  }
  options.bias = call.bias("bias");
  options.residual = call.addend("residual", out.view);
  options.groups = call.has("counts") ? Groups{Grouping::masked, call.sizes("counts")}
                                      : Groups{Grouping::rows, call.sizes("offsets")};
  call.multiply(x.view, weights.view, out.view, {"x", "weights", "c", "out", "bias", "residual"});
}

void run_grouped_weight_grad(nb::handle kind, const nb::dict& arguments) {
  Call call(kind, arguments, "dy");
  const View dy = view_of(call.distinct(call.at("dy"), "dy"));
  const View x = view_of(call.distinct(call.at("x"), "x"));
  const View out = view_of(call.write(call.at("out")));
  if (call.options.beta != 0) call.options.c = call.addend("c", out);
  call.options.groups = {Grouping::depth, call.sizes("offsets")};
  call.multiply(transposed(dy), x, out, {"dy", "x", "c", "out", "bias", "residual"});
}

void run_matmul_list(nb::handle kind, const nb::dict& arguments) {
  const auto a = nb::cast<nb::list>(arguments["a"]), b = nb::cast<nb::list>(arguments["b"]);
  const auto out = nb::cast<nb::list>(arguments["out"]);
  Call call(kind, arguments, nb::object(a[0]), "the first pair's a");
  std::vector<ListedProduct> products(a.size());
  for (std::size_t i = 0; i < products.size(); ++i) {
    products[i] = {view_of(call.distinct(a[i], "a pair's a")),
                   view_of(call.distinct(b[i], "a pair's b")), view_of(call.write(out[i]))};
  }
  call.run([&](Device& device) { return list_call(device, products, call.options); });
}

void run_moe(nb::handle kind, const nb::dict& arguments) {
  Call call(kind, arguments, "x");
  const auto experts = [&](const char* name, const char* coding, const char* bias) {
    const Factor weights = call.factor(name, coding, Role::b);
    return Experts{weights.view, weights.scales, call.bias(bias), weights.preshuffled};
  };
  const View x = view_of(call.distinct(call.at("x"), "x"));
  const Experts gate_up = experts("gate_up", "gate_up_coding", "gate_up_bias");
  const Experts down = experts("down", "down_coding", "down_bias");
  Routing routing{view_of(call.read("topk_ids", Holds::indices)),
                  view_of(call.read("topk_weights"))};
  if (call.has("input_format")) routing.input_format = read_format(call.at("input_format"));
  const View y = view_of(call.write(call.at("out")));
  call.run(
      [&](Device& device) { return moe_call(device, x, gate_up, down, routing, y, call.options); });
}

void run_einsum(nb::handle kind, const nb::dict& arguments) {
  Call call(kind, arguments, "a");
  const auto spec = nb::cast<std::string_view>(call.at("spec"));
  const Tensor a = tensor_of(call.read("a")), b = tensor_of(call.read("b"));
  const Array out = call.write(call.at("out"));
  const ConstTensor c = call.addend("c", out);
  call.run([&](Device& device) {
    return einsum_call(device, spec, a, b, tensor_of(out), call.options, c);
  });
}

void run_conv(nb::handle kind, const nb::dict& arguments) {
  Call call(kind, arguments, "x");
  const Tensor x = tensor_of(call.read("x")), weight = tensor_of(call.read("weight"));
  const Array out = call.write(call.at("out"));
  const ConstTensor residual = call.addend("residual", out);
  const Convolution convolution = call.convolution();
  call.options.bias = call.bias("bias");
  call.run([&](Device& device) {
    return conv_call(device, x, weight, tensor_of(out), convolution, call.options, residual);
  });
}

/// `other` names the factor that meets dy.
void run_conv_grad(nb::handle kind, const nb::dict& arguments, const char* other,
                   decltype(conv_input_grad_call)& bind) {
  Call call(kind, arguments, "dy");
  const Tensor dy = tensor_of(call.read("dy")), factor = tensor_of(call.read(other));
  const Tensor out = tensor_of(call.write(call.at("out")));
  const Convolution convolution = call.convolution();
  call.run(
      [&](Device& device) { return bind(device, dy, factor, out, convolution, call.options); });
}

}  // namespace

void define_operations(nb::module_& module) {
  module.def("grouped_linear", run_grouped_linear);
  module.def("grouped_weight_grad", run_grouped_weight_grad);
  module.def("matmul_list", run_matmul_list);
  module.def("moe", run_moe);
  module.def("einsum", run_einsum);
  module.def("conv", run_conv);
  module.def("conv_input_grad", [](nb::handle kind, const nb::dict& arguments) {
    run_conv_grad(kind, arguments, "weight", conv_input_grad_call);
  });
  module.def("conv_weight_grad", [](nb::handle kind, const nb::dict& arguments) {
    run_conv_grad(kind, arguments, "x", conv_weight_grad_call);
  });
  module.def("einsum_shape", einsum_shape);
  module.def("conv_shape",
             [](const TensorSizes& x, const TensorSizes& weight, const TensorSizes& stride,
                const TensorSizes& padding, const TensorSizes& dilation, std::int64_t groups) {
               return conv_shape(x, weight, convolution_of(stride, padding, dilation, groups));
             });
}

}  // namespace gemmloom::python
