#include "checks.hpp"

#include <fmt/core.h>

#include "exchange.hpp"
#include "problem/problem.hpp"
#include "shapes.hpp"

namespace gemmloom::python {
namespace {

[[noreturn]] void refuse_type(const Array& array, std::string_view rule) {
  throw nb::type_error(
      fmt::format("{} is {}, but {}", array.name, python_name(array.dtype), rule).c_str());
}

DType result_type(const Array& a, const Array& b, const Array* out, std::optional<DType> asked) {
  if (a.dtype != b.dtype && !is_code(a.dtype) && !is_code(b.dtype)) {
    refuse_type(a, fmt::format("{} is {}: they must have one type", b.name, python_name(b.dtype)));
  }
  const Array& leader = is_code(a.dtype) ? b : a;
  if (a.dtype != b.dtype && leader.dtype == DType::f64) {
    refuse_type(leader, "must be bfloat16, float16 or float32 to meet a Quantized");
  }
  if (out != nullptr && asked.value_or(out->dtype) != out->dtype) {
    refuse_type(*out, fmt::format("out_dtype is {}", python_name(*asked)));
  }
  const DType result = out != nullptr ? out->dtype : asked.value_or(leader.dtype);
  if (!can_give(leader.dtype, result)) {
    const char* name = is_code(result) ? "out_format" : out != nullptr ? "out" : "out_dtype";
    refuse_type(leader, fmt::format("{} is {}, which it cannot give", name, python_name(result)));
  }
  return result;
}

bool is_plain_int8(const ArraySet& arrays, Role factor) {
  return arrays[factor].dtype == DType::int8 && !arrays.has(scale_of(factor));
}

DType integer_result(const ArraySet& arrays, const Array* out, std::optional<DType> asked) {
  const bool both = is_plain_int8(arrays, Role::a) && is_plain_int8(arrays, Role::b);
  if (both && asked.value_or(DType::int32) == DType::int32 &&
      (out == nullptr || out->dtype == DType::int32))
    return DType::int32;
  refuse_type(arrays[is_plain_int8(arrays, Role::a) ? Role::a : Role::b],
              "plain int8 meets only int8, and gives int32: scales need a Quantized");
}

void check_out(const Array& out, const Shape& shape) {
  if (out.shape != shape) {
    throw InvalidArgument(fmt::format("out has shape {}, but the result has shape {}",
                                      text_of(out.shape), text_of(shape)));
  }
  if (!out.empty() && !out.has_distinct_elements(0)) {
    throw InvalidArgument(
        fmt::format("out has strides {}, which are negative or make its elements overlap",
                    text_of(out.strides)));
  }
}

}  // namespace

std::pair<Shape, DType> check_product(const ArraySet& arrays, bool linear,
                                      std::optional<DType> out_dtype, const Options& options) {
  const Array* out = arrays.has(Role::d) ? &arrays[Role::d] : nullptr;
  const DType dtype = is_plain_int8(arrays, Role::a) || is_plain_int8(arrays, Role::b)
                          ? integer_result(arrays, out, out_dtype)
                          : result_type(arrays[Role::a], arrays[Role::b], out, out_dtype);
  const Shape sums = result_shape(arrays[Role::a], arrays[Role::b], linear);
  Shape shape = sums;
  if (options.gate != Gate::none) {
    if (!linear || shape.back() % 2 != 0) {
      throw InvalidArgument(fmt::format("{} has shape {}, but a gate needs a weight of an even N",
                                        arrays[Role::b].name, text_of(arrays[Role::b].shape)));
    }
    shape.back() /= 2;
  }
  if (out != nullptr) check_out(*out, shape);
  for (const ArraySet::Entry& entry : arrays) {
    const Array& array = entry.array;
    if (entry.role >= Role::tensor) {
      if (array.dtype == DType::f64) refuse_type(array, "must be bfloat16, float16 or float32");
    } else if (entry.role != Role::c && entry.role != Role::bias && entry.role != Role::residual) {
      continue;
    } else if (is_code(dtype)) {
      if (array.dtype != DType::bf16) refuse_type(array, "must be bfloat16 with an out_format");
    } else if (array.dtype != dtype) {
      refuse_type(array, fmt::format("must have the result's type, {}", python_name(dtype)));
    }
    check_broadcast(array, entry.role == Role::bias ? sums : shape);
  }
  if (options.beta != 0 && !arrays.has(Role::c)) {
    throw InvalidArgument("beta is not 0, so c must be given");
  }
  return {shape, dtype};
}

void check_apart(const ArraySet& arrays, bool reads_c) {
  const Array& out = arrays[Role::d];
  for (const ArraySet::Entry& entry : arrays) {
    const Role role = entry.role;
    const Array& input = entry.array;
    if (role == Role::d || (role == Role::c && !reads_c) || !out.may_overlap(input)) continue;
    if ((role == Role::c || role == Role::residual) && input.data == out.data &&
        input.shape == out.shape && input.strides == out.strides) {
      continue;
    }
    throw InvalidArgument(fmt::format("out overlaps {}: give out memory of its own", input.name));
  }
}

}  // namespace gemmloom::python
