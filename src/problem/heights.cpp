#include "problem/sheet.hpp"

#include "support/text.hpp"

namespace gemmloom {
namespace {

std::optional<std::pair<std::string_view, std::string_view>> ends_of(std::string_view text) {
  constexpr std::string_view digits = "0123456789";
  const std::size_t gap = text.find_first_not_of(digits);
  const std::size_t last = text.find_last_not_of(digits) + 1;
  if (gap == 0 || gap == std::string_view::npos || last == text.size()) return std::nullopt;
  const std::string joint = lower_case(trim(text.substr(gap, last - gap)));
  // Editors turn three dots into an ellipsis, and a hyphen into a dash.
  for (const char* known : {"..", "...", "\u2026", "-", "\u2013", ":", "to"}) {
    if (joint == known) return std::pair(text.substr(0, gap), text.substr(last));
  }
  return std::nullopt;
}

/// Rewrites the fields of A or D. `order` is its letter in the field `layout`.
void untie(Fields& fields, char name, const Matrix& matrix, int64_t most, char& order) {
  const auto field = [&](std::string_view kind) { return fmt::format("{}_{}_stride", name, kind); };
  const auto keep_if = [&](bool kept, std::string_view kind, int64_t stride) {
    fields.erase(field(kind));
    if (kept) fields[field(kind)] = std::to_string(stride);
  };
  const Layout& layout = matrix.layout;
  // One row does not show its order, unless its elements lie apart.
  const bool by_columns =
      matrix.rows > 1 ? matrix.column_major() : matrix.columns > 1 && layout.column_stride > 1;
  order = by_columns ? 'c' : 'r';
  const int64_t row_stride = matrix.rows > 1 ? layout.row_stride : by_columns ? 1 : 0;
  if (by_columns) {
    // Columns stay as far apart only if they were padded, with room for every M.
    const bool roomy = layout.column_stride > matrix.rows * row_stride &&
                       layout.column_stride >= most * row_stride;
    keep_if(roomy, "row", row_stride);
    keep_if(roomy, "column", layout.column_stride);
  } else {
    const int64_t width = (matrix.columns - 1) * layout.column_stride + 1;
    const bool known = matrix.rows > 1 || layout.row_stride >= width;
    keep_if(known, "row", layout.row_stride);
    keep_if(known, "column", layout.column_stride);
  }
  // A batch may be shared, or lie within each row, as attention's heads do.
  const bool within_rows =
      !by_columns && layout.batch_stride * matrix.batch <= layout.row_stride && matrix.rows > 1;
  keep_if(layout.batch_stride == 0 || within_rows, "batch", layout.batch_stride);
}

}  // namespace

bool is_range(std::string_view text) { return ends_of(text).has_value(); }

Heights parse_heights(std::string_view text, std::string_view what) {
  const auto ends = ends_of(trim(text));
  if (!ends) {
    if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos)
      fail("{} must be a whole number or a range such as 1..4096, in plain digits, not '{}'", what,
           text);
    const int64_t only = parse_count(text, what);
    return {only, only};
  }
  const Heights heights{parse_count(ends->first, what), parse_count(ends->second, what)};
  if (heights.first > heights.last) fail("{} is {}: put the smaller end first", what, text);
  if (heights.last > max_range_end)
    fail("{} is {}: a range may reach {} at most", what, text, max_range_end);
  return heights;
}

Workload workload_at(Fields fields, int64_t m) {
  fields["m"] = std::to_string(m);
  return parse_product(fields);
}

Fields for_any_height(Fields fields, const Problem& problem, int64_t most) {
  std::string& layout = fields["layout"] = "rrr";
  for (const char* name : {"lda", "ldb", "ldd", "broadcast"}) fields.erase(name);
  Matrix a = problem.matrix_a();
  a.columns = problem.k;  // in elements, which may be half a byte
  a.layout = problem.a;
  untie(fields, 'a', a, most, layout[0]);
  untie(fields, 'd', problem.matrix_d(), most, layout[2]);
  fields["b_row_stride"] = std::to_string(problem.b.row_stride);
  fields["b_column_stride"] = std::to_string(problem.b.column_stride);
  fields["b_batch_stride"] = std::to_string(problem.b.batch_stride);
  // Packed, a grid of scales has room for any M.
  std::string& order = fields["scale_order"] = "";
  for (const ScaleGrid* grid : {&problem.a_scales, &problem.b_scales, &problem.d_scales}) {
    order += grid->values.row_stride < grid->values.column_stride ? 'c' : 'r';
  }
  for (const char* name : {"a_scale", "a_zero_point", "d_scale"}) {
    for (const char* kind : {"row", "column", "batch"}) {
      fields.erase(fmt::format("{}_{}_stride", name, kind));
    }
  }
  // No kernel depends on how C or the residual lies.
  for (const char* name : {"c", "residual"}) {
    for (const char* kind : {"row", "column", "batch"}) {
      fields[fmt::format("{}_{}_stride", name, kind)] = "0";
    }
  }
  return fields;
}

}  // namespace gemmloom
