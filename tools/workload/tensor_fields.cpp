#include "workload/tensor_fields.hpp"

#include <fmt/core.h>

#include "workload/field_values.hpp"
#include "workload/text.hpp"

namespace gemmloom::tools {
namespace {

/// NAME:SHAPE[:TYPE[:STRIDES]]
Epilogue::Tensor parse_tensor(const std::string& text, const View& d) {
  std::vector<std::string> parts = split_list(text, ':');
  if (parts.size() < 2 || parts.size() > 4) {
    throw Error(fmt::format(
        "tensors must be a list of NAME:SHAPE or NAME:SHAPE:TYPE, such as gain:1xN,mask:MxN:bf16, "
        "not '{}'",
        text));
  }
  if (parts.size() == 2) parts.emplace_back("f32");
  const std::string shape = lower_case(parts[1]);
  require_one_of(shape, {"1x1", "mx1", "1xn", "mxn"}, "a tensor's shape");

  Fields strides;
  if (parts.size() == 4) {
    const std::vector<std::string> given = split_list(parts[3], '/');
    if (given.size() != 3) {
      throw Error(fmt::format("a tensor's strides must be ROW/COLUMN/BATCH, not '{}'", parts[3]));
    }
    strides = {{"tensor_row_stride", given[0]},
               {"tensor_column_stride", given[1]},
               {"tensor_batch_stride", given[2]}};
  }
  const View view{.dtype = parse_dtype(type_name(parts[2])),
                  .rows = shape.front() == 'm' ? d.rows : 1,
                  .columns = shape.back() == 'n' ? d.columns : 1,
                  .batch = d.batch};
  return {parts[0], with_strides(view, strides, "tensor", 'r', {}, shape.front() == '1')};
}

}  // namespace

Epilogue parse_epilogue(const Fields& fields, const View& d) {
  Epilogue epilogue;
  if (fields.contains("expression")) epilogue.expression = fields.at("expression");
  if (!fields.contains("tensors")) return epilogue;
  for (const std::string& text : split_list(fields.at("tensors"))) {
    epilogue.tensors.push_back(parse_tensor(text, d));
  }
  return epilogue;
}

}  // namespace gemmloom::tools
