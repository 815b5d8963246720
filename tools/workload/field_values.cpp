#include "workload/field_values.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "workload/text.hpp"

namespace gemmloom::tools {

std::string word(const Fields& fields, std::string_view name, std::string_view otherwise) {
  const auto found = fields.find(name);
  const std::string_view text = found == fields.end() ? otherwise : found->second;
  return name.ends_with("dtype") || name == "input_format" ? type_name(text) : lower_case(text);
}

std::string type_name(std::string_view text) {
  static const std::map<std::string, std::string> synonyms{{"bfloat16", "bf16"},
                                                           {"fp16", "f16"},
                                                           {"float16", "f16"},
                                                           {"half", "f16"},
                                                           {"fp32", "f32"},
                                                           {"float32", "f32"},
                                                           {"float", "f32"},
                                                           {"fp64", "f64"},
                                                           {"float64", "f64"},
                                                           {"double", "f64"},
                                                           {"bf16_r", "bf16"},
                                                           {"f16_r", "f16"},
                                                           {"f32_r", "f32"},
                                                           {"f64_r", "f64"},
                                                           {"float8_e4m3fn", "fp8_e4m3"},
                                                           {"float8_e5m2", "fp8_e5m2"},
                                                           {"float8_e4m3fnuz", "fp8_e4m3_fnuz"},
                                                           {"float8_e5m2fnuz", "fp8_e5m2_fnuz"},
                                                           {"float8_e8m0fnu", "e8m0"}};
  std::string name = lower_case(text);
  if (name.starts_with("torch.")) name.erase(0, 6);
  return synonyms.contains(name) ? synonyms.at(name) : name;
}

bool names_a_type(std::string_view text) {
  const std::string name = type_name(text);
  for (int dtype = 0; dtype <= static_cast<int>(DType::fp4_e2m1); ++dtype) {
    if (name == name_of(static_cast<DType>(dtype))) return true;
  }
  return name == "mxfp8" || name == "mxfp4" || name == "fp8" || name == "tf32";
}

std::int64_t count(const Fields& fields, std::string_view name, std::int64_t otherwise) {
  const auto found = fields.find(name);
  return found == fields.end() ? otherwise : parse_count(found->second, name);
}

bool is_on(const Fields& fields, std::string_view name, bool otherwise) {
  const std::string text = word(fields, name, otherwise ? "1" : "0");
  require_one_of(text, {"0", "1", "false", "true", "no", "yes"}, name);
  return text == "1" || text == "true" || text == "yes";
}

View with_strides(View view, const Fields& fields, std::string_view name, char order,
                  std::string_view leading_name, bool shared) {
  const bool row_major = order == 'r';
  const std::int64_t line = row_major ? view.columns : view.rows;
  // A line of 4-bit codes is whole bytes.
  const std::int64_t packed = is_4_bit(view.dtype) && line < max_extent ? line + line % 2 : line;
  const std::int64_t leading = count(fields, leading_name, std::max<std::int64_t>(packed, 1));
  if (leading < line) {
    throw Error(fmt::format("{} is {}, but must be at least {}, the length of a {}", leading_name,
                            leading, line, row_major ? "row" : "column"));
  }
  const auto stride = [&](std::string_view kind, std::int64_t otherwise) {
    return count(fields, fmt::format("{}_{}_stride", name, kind), otherwise);
  };
  view.row_stride = stride("row", row_major ? leading : 1);
  view.column_stride = stride("column", row_major ? 1 : leading);

  std::int64_t down = 0;
  std::int64_t across = 0;
  if (__builtin_mul_overflow(view.rows, view.row_stride, &down) ||
      __builtin_mul_overflow(view.columns, view.column_stride, &across)) {
    throw Error(fmt::format("matrix {} is too large: its offsets overflow 64 bits", name));
  }
  view.batch_stride = stride("batch", shared ? 0 : std::max(down, across));
  return view;
}

}  // namespace gemmloom::tools
