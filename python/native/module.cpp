// The module gemmloom._native.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "call.hpp"
#include "jit/compile.hpp"
#include "problem/expression.hpp"

namespace gemmloom::python {
namespace {

void make_operation(Operation* at, std::string_view name, std::vector<std::string> names,
                    std::size_t arrays, nb::object quantized, nb::object epilogue) {
  const std::map<std::string_view, void (*)(Call&)> all{
      {"product", product},
      {"grouped_linear", grouped_linear},
      {"grouped_weight_grad", grouped_weight_grad},
      {"matmul_list", matmul_list},
      {"moe", moe},
      {"einsum", einsum},
      {"conv", conv},
      {"conv_input_grad", conv_input_grad},
      {"conv_weight_grad", conv_weight_grad},
      {"quantize", quantize},
      {"quantize_ways", quantize_ways},
      {"dequantize", dequantize},
      {"preshuffle", preshuffle}};
  const bool has_out = names.at(arrays - 1) == "out";
  new (at) Operation{all.at(name), std::move(names),     arrays,
                     has_out,      std::move(quantized), std::move(epilogue)};
}

nb::list check(const Operation& operation, const nb::tuple& arguments) {
  Call call(operation, nb::none(), arguments);
  operation.add(call);
  nb::list made;
  for (const Result& result : call.made)
    made.append(nb::make_tuple(result.dtype, result.channels_last));
  return made;
}

nb::list format_rows() {
  nb::list rows;
  for (const Format& format : all_formats()) {
    const TypeInfo& codes = info_of(format.codes);
    rows.append(nb::make_tuple(format.name, codes.framework_name, codes.bits,
                               is_any(format.codes, TypeInfo::zero_points),
                               info_of(format.scale_type).framework_name, format.block,
                               name_of(format.rule), format.has_outer_scale));
  }
  return rows;
}

nb::list expression_steps(const std::string& text, const std::vector<std::string>& names,
                          bool gated) {
  Epilogue epilogue{text};
  for (const std::string& name : names) epilogue.tensors.push_back({name, {}});
  const Expression expression(epilogue, gated);
  nb::list steps;
  for (const auto& [operation, of, number] : expression.steps())
    steps.append(nb::make_tuple(operation, of, number));
  return steps;
}

/// Tells when the graph that an array's stream is capturing can no longer run.
class GraphWatch {
 public:
  GraphWatch(nb::handle kind, nb::handle like) {
    Exchange exchange(kind, nb::borrow(like), "the array");
    exchange.on_device([&](Device& device) {
      device.after_graph(exchange.stream(), [flag = ended_] { *flag = true; });
    });
  }

  [[nodiscard]] bool ended() const { return *ended_; }

 private:
  std::shared_ptr<std::atomic<bool>> ended_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace
}  // namespace gemmloom::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const gemmloom::InvalidArgument& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
  });
  module.attr("version") = GEMMLOOM_VERSION;
  using namespace gemmloom::python;
  nb::set_leak_warnings(false);  // the table of repeats outlives the interpreter
  module.attr("formats") = format_rows();
  module.attr("max_expression_length") = gemmloom::max_expression_length;
  module.def("expression_steps", expression_steps);
  module.def("load_whole_menus", gemmloom::load_whole_menus);
  module.def("share_compiling_with",
             [](const std::string& command) { gemmloom::jit::share_compiling_with(command); });
  module.def("is_tuned", [](const std::string& name, int capability) {
    return capability >= 80 && gemmloom::closest_chip(name, capability).is_tuned();
  });
  nb::class_<Operation>(module, "Operation")
      .def("__init__", make_operation)
      .def("run", run, nb::arg(), nb::arg(), nb::arg().none())
      .def("check", check);
  nb::class_<GraphWatch>(module, "GraphWatch")
      .def(nb::init<nb::handle, nb::handle>())
      .def("ended", &GraphWatch::ended);
}
