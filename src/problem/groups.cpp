#include "problem/views.hpp"

#include <fmt/core.h>

namespace gemmloom {
std::int64_t count_groups(const ConstView& a, const ConstView& b, const View& d,
                          const Options& options) {
  const auto& [kind, sizes] = options.groups;
  const std::string_view name = name_of(kind);
  if (kind == Grouping::none) {
    if (sizes.rows != 0) throw InvalidArgument("the groups have sizes, but their kind is none");
    return d.batch;
  }
  const std::int64_t count = kind != Grouping::rows ? d.batch
                             : b.batch != 1         ? b.batch
                                                    : sizes.columns;
  check_indices(sizes, "the groups' sizes", count);
  if (count < 0 || count > max_groups) {
    throw InvalidArgument(
        fmt::format("there are {} groups, and the limit is {}", count, max_groups));
  }
  const OutputScales& scales = options.d_scales;
  if (kind != Grouping::depth && scales.values.rows != 0 && scales.rule != ScaleRule::given &&
      scales.block_rows != 1) {
    throw InvalidArgument("with groups of rows, D's scales must be given, or cover one row each");
  }
  if (kind == Grouping::masked) return count;
  const std::int64_t other = kind == Grouping::rows ? d.batch : b.batch;
  if (a.batch != 1 || other != 1) {
    throw InvalidArgument(fmt::format(
        "with groups of {}, A and {} must be single matrices, but their batches are {} and {}",
        name, kind == Grouping::rows ? "D" : "B", a.batch, other));
  }
  if (kind == Grouping::depth &&
      (is_code(a.dtype) || is_code(b.dtype) || options.gate != Gate::none ||
       options.b_preshuffled || options.a_rows.rows != 0)) {
    throw InvalidArgument(
        "groups of depth take no gate, a_rows, preshuffled B or codes: dequantize those first");
  }
  return count;
}

std::int64_t gathered_rows(const ConstView& a, const View& d, const Options& options) {
  if (options.a_rows.rows == 0) return 0;
  check_indices(options.a_rows, "a_rows", d.rows);
  if (d.rows == 0) return a.rows;
  if (a.rows == 0) throw InvalidArgument("a_rows picks from an A that has no rows");
  return a.rows;
}

}  // namespace gemmloom
