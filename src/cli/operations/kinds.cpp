// Which operation some fields describe.
#include <fmt/format.h>

#include "cli/field_values.hpp"
#include "cli/operations/kinds.hpp"
#include "cli/text.hpp"

namespace gemmloom::cli {
namespace {

std::string implied_name(const Fields& fields) {
  if (fields.contains("n") && fields.contains("k")) return "matmul";
  if (fields.contains("spec")) return "einsum";
  if (fields.contains("filters") || fields.contains("channels")) return "conv";
  if (fields.contains("tokens")) return "moe";
  return fields.contains("sizes") ? "list" : "matmul";
}

}  // namespace

std::shared_ptr<const Operation> parse_operation(const Fields& fields) {
  const std::string name = word(fields, "op", implied_name(fields));
  require_one_of(name,
                 {"matmul", "einsum", "conv", "conv_input_grad", "conv_weight_grad", "moe", "list"},
                 "op");
  if (name == "matmul") {
    for (const Field& field : known_fields()) {
      if (!field.of_operations || !fields.contains(field.column)) continue;
      throw Error(fmt::format("a product takes no {}: name the operation with op", field.column));
    }
    return nullptr;
  }
  Fields own = fields;
  own["op"] = name;
  return std::make_shared<Operation>(name == "einsum"            ? parse_einsum(own)
                                     : name == "moe"             ? parse_moe(own)
                                     : name == "list"            ? parse_list(own)
                                     : name == "conv"            ? parse_conv(own)
                                     : name == "conv_input_grad" ? parse_conv_input_grad(own)
                                                                 : parse_conv_weight_grad(own));
}

}  // namespace gemmloom::cli
