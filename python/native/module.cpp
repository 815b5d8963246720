// The module gemmloom._native.
#include <nanobind/stl/string_view.h>

#include <atomic>

#include "conversions.hpp"
#include "operations.hpp"
#include "options.hpp"
#include "problem/problem.hpp"
#include "product.hpp"

namespace gemmloom::python {
namespace {

/// `call` is a Call of _calls.py, or only its first 12 fields. A tuple is the quickest way in.
nb::object product(nb::handle kind, nb::handle call) {
  const Py_ssize_t size = PyTuple_Check(call.ptr()) != 0 ? PyTuple_GET_SIZE(call.ptr()) : 0;
  if (size != 12 && size != 23) throw nb::type_error("a call is a tuple of 12 or 23 fields");
  const auto at = [&](int index) { return nb::handle(PyTuple_GET_ITEM(call.ptr(), index)); };
  Arguments arguments{.kind = kind,
                      .a = at(0),
                      .b = at(1),
                      .c = at(2),
                      .out = at(3),
                      .out_dtype = read_out_dtype(at(4)),
                      .linear = at(7).ptr() == Py_True,
                      .options = read_options(at(5), at(6), at(8), at(9), at(10), at(11))};
  if (size == 12) return compute(arguments);

  read_fusion(arguments.options, at(14), at(15), at(16));
  const Extras extras{.bias = at(12),
                      .residual = at(13),
                      .names = at(17),
                      .tensors = at(18),
                      .a_coding = at(19),
                      .b_coding = at(20),
                      .d_coding = at(21),
                      .rule = parse_scale_rule(nb::cast<std::string_view>(at(22)))};
  arguments.extras = &extras;
  return compute(arguments);
}

/// Tells when the graph that an array's stream is capturing can no longer run.
class GraphWatch {
 public:
  GraphWatch(nb::handle kind, nb::handle like) {
    Exchange exchange(kind, like, "the array");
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

NB_MODULE(_native, module) {
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const gemmloom::InvalidArgument& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
  });
  module.attr("version") = GEMMLOOM_VERSION;
  module.def("product", gemmloom::python::product);
  module.def("quantize", gemmloom::python::quantize_array);
  module.def("dequantize", gemmloom::python::dequantize_array);
  module.def("preshuffle", gemmloom::python::preshuffle_array, nanobind::arg(), nanobind::arg(),
             nanobind::arg(), nanobind::arg().none(), nanobind::arg().none(),
             nanobind::arg().none(), nanobind::arg().none());
  nanobind::class_<gemmloom::python::GraphWatch>(module, "GraphWatch")
      .def(nanobind::init<nanobind::handle, nanobind::handle>())
      .def("ended", &gemmloom::python::GraphWatch::ended);
  gemmloom::python::define_operations(module);
}
