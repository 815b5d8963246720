// Turns the C interface's structs into the C++ ones. Each function throws an InvalidArgument that
// names the field at fault; `name` is the argument's.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <vector>

#include "gemmloom/gemmloom.h"
#include "gemmloom/gemmloom.hpp"

namespace gemmloom {

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw InvalidArgument(fmt::format("{} is a null pointer", name));
  return *pointer;
}

/// A struct cannot show whether a beta of 0 was meant or forgotten.
void check_beta(const void* c, double beta, std::string_view name);

DType read_dtype(std::int64_t value, std::string_view name);
View read_view(const gemmloom_view* given, std::string_view name);
Tensor read_tensor(const gemmloom_tensor* given, std::string_view name);
std::vector<ListedProduct> read_products(std::int64_t count, const gemmloom_view* const* a,
                                         const gemmloom_view* const* b,
                                         const gemmloom_view* const* d);
Experts read_experts(const gemmloom_experts* given, std::string_view name);
Routing read_routing(const gemmloom_routing* given);
Operands read_operands(const gemmloom_operands* given);

// Null gives the defaults.
Scales read_scales(const gemmloom_scales* given, std::string_view name);
OutputScales read_scales(const gemmloom_output_scales* given, std::string_view name);
/// With `tensor_c`, the call has a C of its own, and `options->c` is refused.
Options read_options(const gemmloom_options* given, bool tensor_c = false);
/// `result` gives the number of spatial dimensions.
Convolution read_convolution(const gemmloom_convolution* given, const Tensor& result);

}  // namespace gemmloom
