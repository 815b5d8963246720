#include "select/product_key.hpp"

#include <fmt/format.h>

namespace gemmloom {
namespace {

char order_of(const Matrix& matrix) { return matrix.column_major() ? 'c' : 'r'; }

std::string scales_text(const ScaleGrid& grid) {
  return fmt::format("{} {}{}{}", block_text(grid), name_of(grid.dtype),
                     grid.has_zero_points ? " zero_points" : "",
                     grid.has_group_index ? " group_index" : "");
}

std::string fold_text(const Fold& fold) {
  std::string text =
      fmt::format("{}channels {}", fold.transposed ? "transposed " : "", fold.channels);
  for (const Fold::Axis& axis : fold.axes) {
    text += fmt::format("; extent {} taps {} step {}/{} dilation {}", axis.extent, axis.taps,
                        axis.step, axis.divisor, axis.dilation);
  }
  return text;
}

enum class Defaults { left_out, kept };

ProductKey traits_of(const Problem& problem, int max_sms, Defaults defaults) {
  ProductKey key;
  const auto add = [&](const char* name, const auto& value, bool present = true) {
    if (present || defaults == Defaults::kept) key[name] = fmt::to_string(value);
  };
  const Matrix a = problem.matrix_a();
  const Matrix b = problem.matrix_b();
  const Matrix d = problem.matrix_d();
  const std::string layout = {order_of(a), order_of(b), order_of(d)};
  const std::string unaligned = fmt::format(
      "{}{}{}", a.has_aligned_lines() || problem.fold.present() ? "" : "a",
      b.has_aligned_lines() || problem.b_preshuffled ? "" : "b", d.has_whole_vectors() ? "" : "d");
  add("m", problem.m);
  add("n", problem.n);
  add("k", problem.k);
  add("batch", problem.batch, problem.batch != 1);
  add("dtype", name_of(problem.input));
  add("b_dtype", name_of(problem.b_input), problem.b_input != problem.input);
  add("out_dtype", name_of(problem.output), problem.output != problem.input);
  add("precision", name_of(problem.precision), problem.precision != Precision::exact);
  add("layout", layout, layout != "rcr");
  add("unaligned", unaligned, !unaligned.empty());
  add("reads_c", 1, problem.reads_c);
  add("bias", 1, problem.has_bias);
  add("activation", name_of(problem.activation), problem.activation != Activation::none);
  add("residual", 1, problem.has_residual);
  add("gate", name_of(problem.gate), problem.gate != Gate::none);
  add("expression", problem.expression, !problem.expression.empty());
  add("a_scales", scales_text(problem.a_scales), problem.a_scales.present());
  add("b_scales", scales_text(problem.b_scales), problem.b_scales.present());
  add("d_scales", scales_text(problem.d_scales), problem.d_scales.present());
  add("preshuffled", 1, problem.b_preshuffled);
  add("grouping", name_of(problem.grouping), problem.grouping != Grouping::none);
  add("gather", problem.gathered_from, problem.gathered_from > 0);
  add("patches", fold_text(problem.fold), problem.fold.present());
  add("listed", 1, problem.listed);
  add("max_sms", max_sms, max_sms > 0);
  return key;
}

}  // namespace

std::string block_text(const ScaleGrid& grid) {
  const auto side = [](std::int64_t block) { return block == 0 ? "all" : std::to_string(block); };
  return side(grid.block_rows) + 'x' + side(grid.block_k);
}

ProductKey key_of(const Problem& problem, int max_sms) {
  return traits_of(problem, max_sms, Defaults::left_out);
}

std::string why_no_product_has(const ProductKey& key) {
  static const auto& known = *new ProductKey(traits_of({}, 0, Defaults::kept));
  for (const auto& trait : key) {
    if (!known.contains(trait.first)) return fmt::format("no product has a '{}'", trait.first);
  }
  for (const char* name : {"m", "n", "k", "dtype"}) {
    if (!key.contains(name)) return fmt::format("its product has no '{}'", name);
  }
  return {};
}

}  // namespace gemmloom
