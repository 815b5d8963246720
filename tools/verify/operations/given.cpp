// Reads any operation's fields, and all of a list's.
#include "verify/operations/given.hpp"

#include "support/text.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {

using std::to_string;

Given::Given(Fields given, std::string_view taken, const Fields& defaults)
    : fields(std::move(given)) {
  const std::vector<std::string> names =
      split_list(fmt::format("op dtype precision config max_sms batch_invariant {}", taken), ' ');
  for (const auto& field : fields) {
    if (std::ranges::count(names, field.first) > 0) continue;
    fail("{} takes no {}", fields.at("op"), field.first);
  }
  fields.insert(defaults.begin(), defaults.end());
  const DType dtype = parse_formats(fields).a.codes;
  if (!is_float(dtype) || is_code(parse_formats(fields).d.codes))
    fail("{} needs a dtype and an out_dtype of floats", fields.at("op"));
  fields["dtype"] = name_of(dtype);
}

const std::string& Given::text(const std::string& name) const {
  if (!fields.contains(name)) fail("{} is missing", name);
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
  if (size > max_extent) fail("{} must be at most {}", name, max_extent);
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
      fail("a product takes no {}: name the operation with op", field.column);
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

Operation parse_list(const Fields& fields) {
  const std::string shared = "out_dtype layout alpha activation";
  const Given given(fields, "sizes " + shared);
  std::vector<Workload> parts;
  for (const std::string& item : items_of(given.text("sizes"))) {
    const TensorSizes sizes = Given::sizes_of(item, "each of M, N and K in sizes");
    if (sizes.size() != 3) fail("sizes must list products such as 64x32x128, not '{}'", item);
    parts.push_back(given.product(sizes[0], sizes[1], sizes[2], shared));
  }
  if (parts.empty()) fail("sizes must list products, such as 64x32x128,8x8x8");
  Operation list = named(given, fmt::format("of {} products,", parts.size()), parts[0].problem);
  for (const Workload& part : parts) list.multiply_adds += multiply_adds(part);
  list.parts = parts;
  list.bind = [count = parts.size()](Program& program, const Stage& stage, int set,
                                     Options options) {
    std::vector<ListedProduct> products;
    for (std::size_t i = 0; i < count; ++i) {
      const Fixture& part = stage.part(i);
      products.push_back(
          {part.view(Role::a, set), part.view(Role::b, set), part.view(Role::d, set)});
    }
    options.alpha = stage.result().workload().alpha;
    options.activation = stage.result().workload().problem.activation;
    add_list(program, products, options);
  };
  return list;
}

}  // namespace gemmloom::tools
