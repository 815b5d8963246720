#include "select/menu.hpp"

#include "select/coding.hpp"
#include "select/cost.hpp"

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

/// The values of M that a menu is judged at: close together while a tile more or less matters.
std::vector<int64_t> sample_rows() {
  std::vector<int64_t> rows = {1, 8, 16, 24};
  for (int64_t m = 32; m <= 1 << 20;) {
    rows.push_back(m);
    const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(m)));
    m += m < 4096    ? std::max<int64_t>(octave / 8, 16)
         : m < 16384 ? octave / 4
         : m < 65536 ? m
                     : 3 * m;
  }
  return rows;
}

/// One coordinate of the i-th of some points that fill a cube evenly, as a size on a log scale.
int64_t spread(int i, double step, int64_t least, int64_t most, int64_t unit) {
  const double share = std::fmod(0.5 + i * step, 1);
  return static_cast<int64_t>(real(least) * std::pow(real(most) / real(least), share)) / unit *
         unit;
}

/// The selector asks only whether a batch shares the matrix, and whether its members are aligned.
Layout packed(const Layout& was, int64_t rows, int64_t columns, bool by_columns) {
  return {by_columns ? 1 : columns, by_columns ? rows : 1, was.batch_stride == 0 ? 0 : 128};
}

}  // namespace

std::optional<Weight> Weight::of(const Problem& problem, bool exact_k) {
  const bool plain_rows = !problem.fold.present() && problem.scatter.empty() && !problem.listed &&
                          !problem.matrix_a().column_major() && !problem.matrix_d().column_major();
  const bool one_matrix = problem.batch == 1 && problem.grouping == Grouping::none;
  if (problem.empty() || problem.k == 0 || !plain_rows) return std::nullopt;
  if (!one_matrix && !problem.has_ragged_rows()) return std::nullopt;
  return Weight(problem, exact_k);
}

std::optional<Weight> Weight::of_any_size(const Problem& problem) {
  if (problem.empty() || problem.k == 0 || problem.fold.present() || !problem.scatter.empty() ||
      problem.listed || problem.grouping != Grouping::none || is_code(problem.input) ||
      is_code(problem.b_input)) {
    return std::nullopt;
  }
  Weight weight(problem, false);
  weight.any_size_ = true;
  weight.like_.n = weight.like_.k = 0;
  weight.like_.batch = std::min<int64_t>(problem.batch, 2);
  return weight;
}

Weight::Weight(Problem problem, bool exact_k) : like_(std::move(problem)) {
  Problem& p = like_;
  by_columns_ = {p.matrix_a().column_major(), !p.matrix_b().transposed().column_major(),
                 p.matrix_d().column_major()};
  p.m = 0;
  p.n = coarsened(p.n, 6);  // finely, since it decides how tiles fill the chip
  if (!exact_k) p.k = coarsened(p.k, 4);
  for (Layout* layout : {&p.a, &p.b, &p.d})
    *layout = packed(p.batch == 1 ? Layout{} : *layout, 0, 0, false);
  p.c = p.bias = p.residual = {};
  for (ScaleGrid* grid : {&p.a_scales, &p.b_scales, &p.d_scales}) {
    const bool by_fours = grid->dtype == DType::fp8_e4m3 && reads_scales_by_fours(*grid);
    grid->rows = std::min<int64_t>(grid->rows, 1);
    grid->columns = by_fours ? 4 : std::min<int64_t>(grid->columns, 2);
    grid->outer_rows = std::min<int64_t>(grid->outer_rows, 2);
    grid->values = by_fours ? Layout{4, 1} : Layout{};
    grid->zero_points = grid->outer = {};
  }
  p.expression.resize(std::min<std::size_t>(p.expression.size(), 1));
  if (!p.has_outputs()) p.tensors.clear();
  for (auto& [name, dtype, layout, written] : p.tensors)
    layout = {layout.row_stride != 0 ? 1 : 0, layout.column_stride != 0 ? 1 : 0};
  p.clears_other_rows = false;
  p.gathered_from = std::min<int64_t>(p.gathered_from, 1);
}

Problem Weight::at(int64_t m, int64_t n, int64_t k, int64_t batch) const {
  Problem p = like_;
  std::tie(p.m, p.n, p.k, p.batch) = std::tuple(m, n, k, batch);
  p.a = packed(p.a, m, k, by_columns_[0]);
  p.b = packed(p.b, k, n, by_columns_[1]);
  p.d = packed(p.d, m, p.d_columns(), by_columns_[2]);
  p.gathered_from *= m;
  return p;
}

std::vector<Problem> Weight::samples() const {
  std::vector<Problem> all;
  if (!any_size_) {
    for (const int64_t m : sample_rows()) all.push_back(at(m, like_.n, like_.k, like_.batch));
    return all;
  }
  // A model's layers and their gradients, or else attention's heads.
  const bool heads = like_.batch > 1, sums_tokens = by_columns_[0] && !heads;
  const auto width = [&](int i, double step, int64_t most) {
    return heads ? spread(i, step, 64, 2048, 64) : coarsened(spread(i, step, 768, most, 256), 3);
  };
  for (int i = 0; i < 192; ++i) {
    // Most time goes into large products, whose sizes are often round.
    const bool is_round = i % 3 == 0 && !heads;
    const auto rounded = [&](int64_t size) { return is_round ? coarsened(size, 2) : size; };
    const int64_t tokens =
        is_round ? 1024 << i / 3 % 4 : spread(i, 0.8191725, 8, heads ? 4096 : 16384, 8);
    const int64_t n = rounded(width(i, 0.6710436, 32768));
    const int64_t other = rounded(width(i, 0.5497005, 16384));
    all.push_back(sums_tokens ? at(other, n, tokens, 1) : at(tokens, n, other, heads ? 32 : 1));
  }
  return all;
}

}  // namespace gemmloom
