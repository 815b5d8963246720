#include "problem/fields.hpp"

#include "support/text.hpp"

namespace gemmloom {

std::string word(const Fields& fields, std::string_view name, std::string_view otherwise) {
  const auto found = fields.find(name);
  const std::string_view text = found == fields.end() ? otherwise : found->second;
  return name.ends_with("dtype") || name == "input_format" ? type_name(text) : lower_case(text);
}

std::string type_name(std::string_view text) {
  static const std::map<std::string, std::string> synonyms{{"fp16", "f16"}, {"half", "f16"},
                                                           {"fp32", "f32"}, {"float", "f32"},
                                                           {"fp64", "f64"}, {"double", "f64"}};
  std::string name = lower_case(text);
  if (name.starts_with("torch.")) name.erase(0, 6);
  for (const TypeInfo& type : all_types()) {
    const bool as_rocblas = name == std::string(type.name) + "_r";
    if (as_rocblas || (name == type.framework_name && type.bits > 4)) return std::string(type.name);
  }
  return synonyms.contains(name) ? synonyms.at(name) : name;
}

bool names_a_type(std::string_view text) {
  const std::string name = type_name(text);
  const auto type = std::ranges::find(all_types(), name, &TypeInfo::name);
  return (type != all_types().end() && is_any(type->dtype, TypeInfo::floats | TypeInfo::code)) ||
         std::ranges::count(all_formats(), name, &Format::name) > 0 || name == "fp8" ||
         name == "tf32";
}

int64_t count(const Fields& fields, std::string_view name, int64_t otherwise) {
  const auto found = fields.find(name);
  return found == fields.end() ? otherwise : parse_count(found->second, name);
}

bool is_on(const Fields& fields, std::string_view name, bool otherwise) {
  const std::string text = word(fields, name, otherwise ? "1" : "0");
  require_one_of(text, {"0", "1", "false", "true", "no", "yes"}, name);
  return text == "1" || text == "true" || text == "yes";
}

std::optional<std::vector<int64_t>> listed_sizes(const Fields& fields) {
  const std::string text = word(fields, "routing", "even");
  if (text == "even" || text == "skewed") return std::nullopt;
  if (text.empty() || text.find_first_not_of("0123456789/ ") != std::string::npos)
    fail("routing must be even, skewed or sizes such as 162/0/2577, not '{}'", text);
  std::vector<int64_t> sizes;
  for (const std::string& size : split_list(text, '/')) {
    sizes.push_back(parse_count(size, "each size in routing"));
  }
  return sizes;
}

Grouping grouping_in(const Fields& fields) {
  const bool implied = listed_sizes(fields) || fields.contains("experts");
  const Grouping grouping = parse_grouping(word(fields, "grouping", implied ? "rows" : "none"));
  if (implied && grouping == Grouping::none)
    fail("experts and routing need a grouping of rows, masked or depth, not none");
  return grouping;
}

int64_t batch_in(const Fields& fields) {
  const auto sizes = listed_sizes(fields);
  if (grouping_in(fields) != Grouping::none && !sizes && !fields.contains("experts") &&
      !fields.contains("batch"))
    fail("experts is missing: a grouping needs the number of its groups");
  const int64_t batch = count(fields, "batch", sizes ? std::ssize(*sizes) : 1);
  const int64_t experts = count(fields, "experts", batch);
  if (fields.contains("batch") && batch != experts)
    fail("batch is {} and experts is {}: the groups are the batch, so give one", batch, experts);
  return experts;
}

View with_strides(View view, const Fields& fields, std::string_view name, char order,
                  std::string_view leading_name, bool shared) {
  const bool row_major = order == 'r';
  const int64_t line = row_major ? view.columns : view.rows;
  // A line of 4-bit codes is whole bytes.
  const int64_t packed = is_4_bit(view.dtype) && line < max_extent ? line + line % 2 : line;
  const int64_t leading = count(fields, leading_name, std::max<int64_t>(packed, 1));
  if (leading < line)
    fail("{} is {}, but must be at least {}, the length of a {}", leading_name, leading, line,
         row_major ? "row" : "column");
  const auto stride = [&](std::string_view kind, int64_t otherwise) {
    return count(fields, fmt::format("{}_{}_stride", name, kind), otherwise);
  };
  view.row_stride = stride("row", row_major ? leading : 1);
  view.column_stride = stride("column", row_major ? 1 : leading);

  int64_t down = 0;
  int64_t across = 0;
  if (__builtin_mul_overflow(view.rows, view.row_stride, &down) ||
      __builtin_mul_overflow(view.columns, view.column_stride, &across))
    fail("matrix {} is too large: its offsets overflow 64 bits", name);
  view.batch_stride = stride("batch", shared ? 0 : std::max(down, across));
  return view;
}

}  // namespace gemmloom
