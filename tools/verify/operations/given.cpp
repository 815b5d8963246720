#include "verify/operations/given.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "problem/field_values.hpp"
#include "support/text.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {

using std::int64_t;
using std::to_string;

Given::Given(Fields given, std::string_view taken, const Fields& defaults)
    : fields(std::move(given)) {
  const std::vector<std::string> names =
      split_list(fmt::format("op dtype precision config max_sms batch_invariant {}", taken), ' ');
  for (const auto& field : fields) {
    if (std::ranges::count(names, field.first) > 0) continue;
    throw Error(fmt::format("{} takes no {}", fields.at("op"), field.first));
  }
  fields.insert(defaults.begin(), defaults.end());
  const DType dtype = parse_formats(fields).a.codes;
  if (!is_float(dtype) || is_code(parse_formats(fields).d.codes)) {
    throw Error(fmt::format("{} needs a dtype and an out_dtype of floats", fields.at("op")));
  }
  fields["dtype"] = name_of(dtype);
}

const std::string& Given::text(const std::string& name) const {
  if (!fields.contains(name)) throw Error(fmt::format("{} is missing", name));
  return fields.at(name);
}

TensorSizes Given::sizes_of(std::string_view text, std::string_view name) {
  TensorSizes sizes;
  for (const std::string& part : split_list(lower_case(text), 'x')) {
    sizes.push_back(size_of(part, name));
  }
  return sizes;
}

int64_t Given::size_of(std::string_view text, std::string_view name) {
  const int64_t size = parse_count(text, name);
  if (size > max_extent) throw Error(fmt::format("{} must be at most {}", name, max_extent));
  return size;
}

Workload Given::product(int64_t m, int64_t n, int64_t k, std::string_view kept, Fields own) const {
  own.insert({{"m", to_string(m)}, {"n", to_string(n)}, {"k", to_string(k)}});
  for (const std::string& name :
       split_list(fmt::format("dtype precision max_sms batch_invariant {}", kept), ' ')) {
    if (fields.contains(name)) own.emplace(name, fields.at(name));
  }
  return parse_workload(own);
}

std::vector<std::string> items_of(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == ',' || c == ';' || c == '\t' || c == '\n'; }, ' ');
  std::vector<std::string> items = split_list(text, ' ');
  std::erase(items, "");
  return items;
}

double unit_of(DType dtype) {
  if (dtype == DType::f64) return 0x1p-53;
  return std::ldexp(1.0, -1 - plain::floating_of(format_of(dtype)).fraction_bits);
}

Operation named(const Given& given, const std::string& what, Problem like) {
  like.batch = 1;
  like.grouping = Grouping::none;
  const std::string summary = summary_of(like);
  return {given.fields,
          fmt::format("{} {}{}", given.text("op"), what, summary.substr(summary.find(' '))),
          arithmetic_name(like)};
}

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
      if (!field.is(Field::of_operations) || !fields.contains(field.column)) continue;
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

}  // namespace gemmloom::tools
