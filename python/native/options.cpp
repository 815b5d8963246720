#include "options.hpp"

#include <fmt/core.h>
#include <nanobind/stl/string_view.h>

#include <charconv>
#include <cstdlib>

#include "problem/problem.hpp"

namespace gemmloom::python {
namespace {

template <class T>
T read(nb::handle value, std::string_view name, std::string_view wanted) {
  T result{};
  if (nb::try_cast(value, result)) return result;
  throw nb::type_error(
      fmt::format("{} must be {}, not {}", name, wanted, nb::repr(value).c_str()).c_str());
}

/// An array would convert too, but by waiting for its GPU and dropping its gradient.
double read_factor(nb::handle value, std::string_view name) {
  if (PyFloat_CheckExact(value.ptr()) != 0) return PyFloat_AS_DOUBLE(value.ptr());
  if (PyLong_Check(value.ptr()) == 0 && PyFloat_Check(value.ptr()) == 0 &&
      nb::hasattr(value, "__dlpack__")) {
    throw nb::type_error(fmt::format("{} must be a number, not an array", name).c_str());
  }
  return read<double>(value, name, "a number");
}

}  // namespace

Options read_options(nb::handle alpha, nb::handle beta, nb::handle precision, nb::handle config,
                     nb::handle batch_invariant, nb::handle max_sms) {
  Options options{
      .alpha = read_factor(alpha, "alpha"),
      .beta = read_factor(beta, "beta"),
      .batch_invariant = read<bool>(batch_invariant, "batch_invariant", "True or False")};
  const auto word = read<std::string_view>(precision, "precision", "a string");
  if (word == "tf32") {
    options.precision = Precision::tf32;
  } else if (word == "fast_sums") {
    options.precision = Precision::fast_sums;
  } else if (word != "exact") {
    throw InvalidArgument(
        fmt::format("precision must be 'exact', 'tf32' or 'fast_sums', not '{}'", word));
  }
  if (!config.is_none())
    options.config = read<std::string_view>(config, "config", "a string or None");
  if (!max_sms.is_none()) {
    options.max_sms = read<int>(max_sms, "max_sms", "a count or None");
    if (options.max_sms < 1) {
      throw InvalidArgument(fmt::format("max_sms must be at least 1, not {}", options.max_sms));
    }
  }
  return options;
}

void read_fusion(Options& options, nb::handle activation, nb::handle gate, nb::handle expression) {
  if (!activation.is_none()) {
    options.activation =
        parse_activation(read<std::string_view>(activation, "activation", "a string"));
  }
  options.gate = read_gate(gate);
  if (!expression.is_none()) {
    options.epilogue.expression = read<std::string_view>(expression, "expression", "a string");
  }
}

Gate read_gate(nb::handle gate) {
  return gate.is_none() ? Gate::none : parse_gate(read<std::string_view>(gate, "gate", "a string"));
}

std::optional<DType> read_out_dtype(nb::handle name) {
  if (name.is_none()) return std::nullopt;
  const auto word = read<std::string_view>(name, "out_dtype", "a type");
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32, DType::f64, DType::int32}) {
    if (word == python_name(dtype)) return dtype;
  }
  throw nb::type_error(
      fmt::format("out_dtype must be bfloat16, float16, float32 or float64, not {}", word).c_str());
}

std::int64_t emulator_limit() {
  std::int64_t limit = Options{}.emulator_limit;
  const char* setting = std::getenv("GEMMLOOM_EMULATOR_LIMIT");
  const std::string_view text = setting == nullptr ? "" : setting;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), limit);
  if (!text.empty() && (error != std::errc{} || end != text.end())) {
    throw InvalidArgument(
        fmt::format("GEMMLOOM_EMULATOR_LIMIT must be a whole number, not '{}'", text));
  }
  return limit;
}

}  // namespace gemmloom::python
