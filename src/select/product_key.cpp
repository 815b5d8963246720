#include "select/product_key.hpp"

#include <fmt/format.h>

namespace gemmloom {
namespace {

char order_of(const Matrix& matrix) { return matrix.column_major() ? 'c' : 'r'; }

std::string scales_text(const ScaleGrid& grid) {
  if (!grid.present()) return {};
  return fmt::format("{} {}{}{}", block_text(grid), name_of(grid.dtype),
                     grid.has_zero_points ? " zero_points" : "",
                     grid.has_group_index ? " group_index" : "");
}

std::string fold_text(const Fold& fold) {
  if (!fold.present()) return {};
  std::string text =
      fmt::format("{}channels {}", fold.transposed ? "transposed " : "", fold.channels);
  for (const Fold::Axis& axis : fold.axes) {
    text += fmt::format("; extent {} taps {} step {}/{} dilation {}", axis.extent, axis.taps,
                        axis.step, axis.divisor, axis.dilation);
  }
  return text;
}

/// Every trait, with what a key means by leaving it out.
struct Traits {
  ProductKey values, defaults;
};

Traits traits_of(const Problem& problem, int max_sms) {
  Traits traits;
  const auto add = [&](const char* name, std::string_view value, std::string_view usual = "") {
    traits.values[name] = value;
    traits.defaults[name] = usual;
  };
  const auto count = [&](const char* name, std::int64_t value, std::string_view usual = "0") {
    add(name, std::to_string(value), usual);
  };
  const Matrix a = problem.matrix_a();
  const Matrix b = problem.matrix_b();
  const Matrix d = problem.matrix_d();
  count("m", problem.m, "");
  count("n", problem.n, "");
  count("k", problem.k, "");
  count("batch", problem.batch, "1");
  add("dtype", name_of(problem.input));
  add("b_dtype", name_of(problem.b_input), name_of(problem.input));
  add("out_dtype", name_of(problem.output), name_of(problem.input));
  add("precision", name_of(problem.precision), "exact");
  add("layout", std::string{order_of(a), order_of(b), order_of(d)}, "rcr");
  add("unaligned", fmt::format("{}{}{}", a.has_aligned_lines() || problem.fold.present() ? "" : "a",
                               b.has_aligned_lines() || problem.b_preshuffled ? "" : "b",
                               d.has_whole_vectors() ? "" : "d"));
  count("reads_c", problem.reads_c);
  count("bias", problem.has_bias);
  add("activation", name_of(problem.activation), "none");
  count("residual", problem.has_residual);
  add("gate", name_of(problem.gate), "none");
  add("expression", problem.expression);
  add("a_scales", scales_text(problem.a_scales));
  add("b_scales", scales_text(problem.b_scales));
  add("d_scales", scales_text(problem.d_scales));
  count("preshuffled", problem.b_preshuffled);
  add("grouping", name_of(problem.grouping), "none");
  count("gather", problem.gathered_from);
  add("patches", fold_text(problem.fold));
  count("listed", problem.listed);
  count("max_sms", max_sms);
  return traits;
}

ProductKey without(ProductKey key, const ProductKey& defaults) {
  for (const auto& [name, usual] : defaults) {
    if (key.contains(name) && key.at(name) == usual) key.erase(name);
  }
  return key;
}

/// Throws unless a product could have this value.
void check_value(const std::string& name, const std::string& value) {
  if (name.ends_with("dtype")) parse_dtype(value);
  if (name == "precision") parse_precision(value);
  if (name == "activation") parse_activation(value);
  if (name == "gate") parse_gate(value);
  if (name == "grouping") parse_grouping(value);
  if (name == "layout" && (value.size() != 3 || value.find_first_not_of("rc") != std::string::npos))
    throw Error(fmt::format("layout is '{}', and needs r or c for each of A, B and D", value));
  const bool is_size = name == "m" || name == "n" || name == "k" || name == "batch";
  if (is_size && value.find_first_not_of("0123456789") != std::string::npos)
    throw Error(fmt::format("{} is '{}', and must be one whole number", name, value));
}

}  // namespace

std::string block_text(const ScaleGrid& grid) {
  const auto side = [](std::int64_t block) { return block == 0 ? "all" : std::to_string(block); };
  return side(grid.block_rows) + 'x' + side(grid.block_k);
}

ProductKey key_of(const Problem& problem, int max_sms) {
  const Traits traits = traits_of(problem, max_sms);
  return without(traits.values, traits.defaults);
}

ProductKey key_from(const ProductKey& written) {
  Problem like;
  if (written.contains("dtype")) like.input = parse_dtype(written.at("dtype"));
  const ProductKey defaults = traits_of(like, 0).defaults;
  ProductKey key = without(written, defaults);
  for (const auto& [name, value] : key) {
    if (!defaults.contains(name)) throw Error(fmt::format("no product has a '{}'", name));
    check_value(name, value);
  }
  for (const char* name : {"m", "n", "k", "dtype"}) {
    if (!key.contains(name)) throw Error(fmt::format("its product has no '{}'", name));
  }
  return key;
}

}  // namespace gemmloom
