// The fields that give a product's types and scales.
#pragma once

#include <string_view>

#include "workload/fields.hpp"

namespace gemmloom::tools {

/// What a field such as `dtype` names.
struct NumberFormat {
  DType dtype = DType::bf16;
  bool mx = false;  // it has 1x32 e8m0 scales, unless other fields say otherwise
};

/// A type, mxfp8 or mxfp4.
NumberFormat parse_format(std::string_view name);

struct Formats {
  NumberFormat a, b, d;
};
Formats parse_formats(const Fields& fields);

/// Sets the scales of `options`, whose views have no data.
void parse_scales(const Fields& fields, const View& a, const View& b, const View& d,
                  Options& options);

}  // namespace gemmloom::tools
