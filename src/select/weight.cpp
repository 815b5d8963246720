#include "select/menu.hpp"

#include "select/coding.hpp"

namespace gemmloom {
namespace {

/// A size near this one, with `bits` leading bits, whose lines are as well or as badly aligned.
int64_t coarsened(int64_t size, int bits) {
  constexpr int64_t line = 128;
  if (size <= line) return size;
  const auto top = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)));
  const int64_t alignment = size & -size;
  const int64_t shortfall = alignment >= line ? 0 : alignment >= 8 ? alignment : 2;
  const int64_t step = std::max({2 * top >> bits, 2 * shortfall, int64_t{32}});
  return detail::round_up(size + shortfall, step) - shortfall;
}

/// The selector asks only whether a batch shares the matrix, and whether its members are aligned.
Layout packed(const Layout& was, int64_t row_stride, int64_t column_stride) {
  return {row_stride, column_stride, was.batch_stride == 0 ? 0 : 128};
}

}  // namespace

std::optional<Weight> Weight::of(const Problem& problem, bool exact_k) {
  const bool plain_rows = !problem.fold.present() && !problem.listed &&
                          !problem.matrix_a().column_major() && !problem.matrix_d().column_major();
  const bool one_matrix = problem.batch == 1 && problem.grouping == Grouping::none;
  if (problem.empty() || problem.k == 0 || !plain_rows) return std::nullopt;
  if (!one_matrix && !problem.has_ragged_rows()) return std::nullopt;
  return Weight(problem, exact_k);
}

Weight::Weight(Problem problem, bool exact_k) : like_(std::move(problem)) {
  Problem& p = like_;
  const bool k_contiguous = !p.matrix_b().transposed().column_major();
  p.m = 0;
  p.n = coarsened(p.n, 6);  // finely, since it decides how tiles fill the chip
  if (!exact_k) p.k = coarsened(p.k, 4);
  if (p.batch == 1) p.a = p.b = p.d = {};
  p.a = packed(p.a, p.k, 1);
  p.b = k_contiguous ? packed(p.b, 1, p.k) : packed(p.b, p.n, 1);
  p.d = packed(p.d, p.d_columns(), 1);
  p.c = p.bias = p.residual = {};
  for (ScaleGrid* grid : {&p.a_scales, &p.b_scales, &p.d_scales}) {
    const bool by_fours = reads_scales_by_fours(*grid);
    grid->rows = std::min<int64_t>(grid->rows, 1);
    grid->columns = by_fours ? 4 : std::min<int64_t>(grid->columns, 2);
    grid->outer_rows = std::min<int64_t>(grid->outer_rows, 2);
    grid->values = by_fours ? Layout{4, 1} : Layout{};
    grid->zero_points = grid->outer = {};
  }
  p.expression.resize(std::min<std::size_t>(p.expression.size(), 1));
  p.tensors.clear();
  p.clears_other_rows = false;
  p.gathered_from = std::min<int64_t>(p.gathered_from, 1);
}

Problem Weight::at(int64_t m) const {
  Problem problem = like_;
  problem.m = m;
  problem.gathered_from *= m;
  return problem;
}

}  // namespace gemmloom
