// How verification judges one element. The GPUs' compilers take this text too.
#pragma once

#include "verify/activations.hpp"
#include "verify/filling.hpp"

namespace gemmloom::tools::plain {

/// How far a result may be from the reference before it is rounded to the output type.
struct Tolerance {
  double element;   // for any one element
  double typical;   // for their root mean square
  double relative;  // added to both, for each unit of the terms' sizes
  double slope;     // the most that the activation magnifies those errors
  double curve;     // the activation's own error, for each unit of its argument
  double last;      // of the steps after it, for each unit of the result's terms
};

/// In the order of gemmloom::Gate.
enum class Pairing { none, halves, interleaved };

/// In the order of gemmloom::Grouping.
enum class Cut { none, rows, masked, depth };

/// The rows and the K of one matrix's product.
struct Share {
  Index first_row, row_end, first_k, k_end;
};

/// A matrix that the product does not have is not present().
struct Comparison {
  Matrix a, b, c, d;
  double alpha, beta;
  Tolerance tolerance;
  Matrix bias, residual;
  Curve activation;
  Pairing gate{};
  Scaling a_scaling{}, b_scaling{}, d_scaling{};
  Rule rule{};
  /// A word for each of D's scales. It is poisoned by an element that is large enough to need it.
  Word* witnesses = nullptr;

  /// If present, nothing is judged: it receives what an expression would see, each gate beside its
  /// up. They are moved by their tolerance, times these.
  Matrix arguments{};
  double push = 0, push_up = 0;
  /// If present, the expression's values, which stand in for the sums and the activation. Those at
  /// the pushed arguments follow, `pushed_step` elements apart.
  Matrix evaluated{};
  Index pushed_count = 0, pushed_step = 0;

  /// The sizes and the rows must be in range.
  Cut cut{};
  Matrix group_sizes{}, a_rows{};

  [[nodiscard]] Share share_of(Index matrix) const {
    if (cut == Cut::none) return {0, d.rows, 0, a.columns};
    const Index end = group_sizes.at<int>(matrix);
    const Index start = cut == Cut::masked || matrix == 0 ? 0 : group_sizes.at<int>(matrix - 1);
    if (cut != Cut::depth) return {start, end, 0, a.columns};
    return {0, d.rows, start, end < b.rows ? end : b.rows};
  }
  /// Groups of rows all lie in D's one matrix.
  [[nodiscard]] Index d_matrix(Index matrix) const { return cut == Cut::rows ? 0 : matrix; }

  /// Sums are counted with each gate's beside its up's.
  [[nodiscard]] int sums_per_element() const { return gate == Pairing::none ? 1 : 2; }
  [[nodiscard]] Index b_column(Index sum) const {
    return gate == Pairing::halves ? sum % 2 * d.columns + sum / 2 : sum;
  }
  /// Whether A and B are floats, and A's rows and B's columns are D's.
  [[nodiscard]] bool has_plain_factors() const {
    return !is_code(a.format) && !is_code(b.format) && gate == Pairing::none && !a_rows.present();
  }
  [[nodiscard]] double a_value(Index matrix, Index row, Index k) const {
    if (a_rows.present()) {
      Index& line = cut == Cut::depth ? k : row;
      line = a_rows.at<int>(line);
    }
    return value_of(a, a_scaling, matrix, row, k);
  }
  [[nodiscard]] double b_value(Index matrix, Index sum, Index k) const {
    return value_of(b.transposed(), b_scaling, matrix, b_column(sum), k);
  }
};

/// What was found among some elements. Start from Tally{}.
struct Tally {
  // Sums of squares. The excess is the error beyond that of the best value of the output type.
  double reference, error, excess, allowed;
  Index wrong;
  // The first wrong element.
  Index index;
  double got, expected;

  void add(const Tally& other) {
    reference += other.reference;
    error += other.error;
    excess += other.excess;
    allowed += other.allowed;
    if (other.wrong != 0 && (wrong == 0 || other.index < index)) {
      index = other.index;
      got = other.got;
      expected = other.expected;
    }
    wrong += other.wrong;
  }
};

/// Where an element of D is.
struct Place {
  Index matrix, row, column;
};

/// An element of a matrix that may be absent.
inline double term_of(const Matrix& terms, Index matrix, Index row, Index column) {
  return terms.present() ? terms.load(matrix, row, column) : 0;
}

/// A value, and how far from it a product's may be: at most, and on average.
struct Estimate {
  double value, slack, typical;

  [[nodiscard]] Estimate widened(double by) const { return {value, slack + by, typical + by}; }
};

/// What the activation sees: of a gate if `half` is 0, and of its up if 1.
inline Estimate argument_of(const Comparison& task, const Place& at, int half, double sum) {
  const Index column = task.b_column(at.column * task.sums_per_element() + half);
  const double product = task.alpha * sum;
  const double addend = task.beta * term_of(task.c, at.matrix, at.row, column);
  const double bias = term_of(task.bias, at.matrix, 0, column);
  const Tolerance& tolerance = task.tolerance;
  return Estimate{product + addend + bias, tolerance.element, tolerance.typical}.widened(
      tolerance.relative * (fabs(product) + fabs(addend) + fabs(bias)));
}

inline Estimate activated(const Comparison& task, const Place& at, double sum, double up_sum) {
  const Tolerance& tolerance = task.tolerance;
  const Estimate x = argument_of(task, at, 0, sum);
  const Estimate y = Estimate{activate(task.activation, x.value), tolerance.slope * x.slack,
                              tolerance.slope * x.typical}
                         .widened(tolerance.curve * fabs(x.value));
  if (task.gate == Pairing::none) return y;
  const Estimate up = argument_of(task, at, 1, up_sum);
  return {y.value * up.value, y.slack * (fabs(up.value) + up.slack) + fabs(y.value) * up.slack,
          y.typical * (fabs(up.value) + up.typical) + fabs(y.value) * up.typical};
}

/// An expression may jump, so nothing is known of its typical error. The slack is infinite if it
/// is finite at only some of its arguments.
inline Estimate evaluated_at(const Comparison& task, const Place& at) {
  const Index offset = task.evaluated.offset(at.matrix, at.row, at.column);
  const double value = task.evaluated.load(offset);
  double slack = 0;
  for (Index i = 1; i <= task.pushed_count; ++i) {
    const double pushed = task.evaluated.load(offset + i * task.pushed_step);
    if (pushed == value || (is_nan(pushed) && is_nan(value))) continue;
    const double gap = fabs(pushed - value);
    if (!(gap <= slack)) slack = is_nan(gap) ? infinity() : gap;
  }
  return {value, slack, slack};
}

/// Whether `scale` is large enough for this element. If it is not too large for it either, the
/// element is its witness.
inline bool vouch_for(const Comparison& task, const Place& at, const Estimate& result,
                      double scale) {
  const Scaling& scaling = task.d_scaling;
  const Matrix& scales = scaling.values;
  const auto scale_at = [&](double x) {
    return scale_for(task.rule, task.d.format, scales.format, x);
  };
  if (scale <= scale_at(fabs(result.value) + result.slack)) {
    const Index line = task.d_matrix(at.matrix) * scales.rows + scaling.row_block(at.row);
    task.witnesses[line * scales.columns + scaling.k_block(at.column)] = poison_word;
  }
  return scale >= scale_at(fabs(result.value) - result.slack);
}

/// Judges one element of D, given the sum of its products and, with a gate, its up's. Rounding
/// never changes the order of two numbers, so testing between rounded bounds holds for overflow and
/// subnormals as well.
inline Tally judge(const Comparison& task, const Place& at, double sum, double up_sum) {
  const Matrix& d = task.d;
  const Tolerance& tolerance = task.tolerance;
  const double residual = term_of(task.residual, at.matrix, at.row, at.column);
  Estimate result =
      task.evaluated.present() ? evaluated_at(task, at) : activated(task, at, sum, up_sum);
  if (is_finite(result.value)) {
    result = result.widened(tolerance.slope * tolerance.relative * fabs(residual) +
                            tolerance.last * (fabs(result.value) + fabs(residual)));
  }
  result.value += residual;

  const Scaling& scaling = task.d_scaling;
  const double scale =
      scaling.values.present()
          ? scaling.values.load(at.matrix, scaling.row_block(at.row), scaling.k_block(at.column))
          : 1;
  const bool scale_fits = task.witnesses == nullptr || vouch_for(task, at, result, scale);
  const auto stored = [&](double value) { return round_to(d.format, value / scale) * scale; };
  const double reference = result.value;
  const double best = stored(reference);
  const double got = d.load(at.matrix, at.row, at.column) * scale;
  // Only an expression's own NaN is right: any other reference is finite unless it read poison.
  if (task.evaluated.present() && (!is_finite(result.slack) || (is_nan(reference) && is_nan(got))))
    return {};
  const bool right = scale_fits && got >= stored(reference - result.slack) &&
                     got <= stored(reference + result.slack);
  const Index index = (task.d_matrix(at.matrix) * d.rows + at.row) * d.columns + at.column;
  if (!right) return {0, 0, 0, 0, 1, index, got, scale_fits ? best : reference};

  const double error = fabs(got - reference);
  const double excess = error - fabs(best - reference);
  if (!(fabs(excess) < 0x1p1000)) return {};  // rightly overflowed
  // Past a tie, the wrong neighbour is worse than the right one by twice the error.
  const double allowed = result.typical * (task.evaluated.present() ? 2 : 1);
  return {reference * reference, error * error, excess * excess, allowed * allowed, 0, 0, 0, 0};
}

/// Judges one element, or stores its arguments.
inline Tally settle(const Comparison& task, const Place& at, double sum, double up_sum) {
  if (!task.arguments.present()) return judge(task, at, sum, up_sum);
  for (int half = 0; half < task.sums_per_element(); ++half) {
    const Estimate x = argument_of(task, at, half, half == 0 ? sum : up_sum);
    const Index column = at.column * task.sums_per_element() + half;
    task.arguments.store(task.arguments.offset(at.matrix, at.row, column),
                         x.value + (half == 0 ? task.push : task.push_up) * x.slack);
  }
  return {};
}

/// Memory that should hold nothing but poison.
struct Scan {
  const Word* words;
  Index count;
};

inline void scan_word(const Scan& scan, Index index, Tally& tally) {
  if (scan.words[index] != poison_word) tally.add({0, 0, 0, 0, 1, index, 0, 0});
}

constexpr int block_threads = 256;
constexpr int tile_edge = 128;

inline Index tiles_along(Index extent) { return (extent + tile_edge - 1) / tile_edge; }

/// Tiles hold sums, of which a gated element has two.
inline Index tile_count(const Comparison& task) {
  return task.d.batch * tiles_along(task.d.rows) * tiles_along(task.b.columns);
}

/// A tile's first sum. It may lie past the rows of its group.
inline Place tile_at(const Comparison& task, Index tile) {
  const Index down = tiles_along(task.d.rows);
  const Index across = tiles_along(task.b.columns);
  const Index matrix = tile / across / down;
  return {matrix, task.share_of(matrix).first_row + tile / across % down * tile_edge,
          tile % across * tile_edge};
}

}  // namespace gemmloom::tools::plain
