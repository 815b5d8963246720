// A product of codes, or with a gate or FP8 output, computed in host memory. It sums FP8 products
// as coarsely as an H100 does, and has faults on request.
#pragma once

#include <algorithm>
#include <map>
#include <tuple>

#include "verify/host_product.hpp"

namespace gemmloom::tools {

struct CodedProduct {
  using Index = plain::Index;

  /// These K are left out.
  Index skip_from = 0, skip_count = 0;
  bool swaps_halves = false;
  /// What stands for the problem's expression, given the first tensor's element.
  std::function<float(float, float, float)> expression{};
  /// Changes what the product takes to be asked of it.
  std::function<void(Problem&)> misread = [](Problem& /*problem*/) {};
  /// Called last.
  std::function<void(const Fixture&)> tamper = [](const Fixture& /*fixture*/) {};

  [[nodiscard]] Multiply on(const Fixture& fixture) const {
    return [*this, &fixture](const Operands& /*operands*/) {
      Problem problem = fixture.workload().problem;
      misread(problem);
      for (Index matrix = 0; matrix < problem.batch; ++matrix) {
        std::vector<float> results;
        for (Index i = 0; i < problem.m * problem.d_columns(); ++i) {
          results.push_back(
              result(fixture, problem, {matrix, i / problem.d_columns(), i % problem.d_columns()}));
        }
        store(fixture, problem, matrix, results);
      }
      tamper(fixture);
    };
  }

 private:
  static double element(const Fixture& fixture, Role role, Index matrix, Index row, Index column) {
    const plain::Matrix of = matrix_of(fixture.view(role));
    return of.present() ? of.load(matrix, row, column) : 0;
  }

  static Index block_of(Index at, Index block) { return block == 0 ? 0 : at / block; }

  /// A code less its zero point, and its scale.
  static std::pair<double, double> factor(const Fixture& fixture, const Problem& problem, Role role,
                                          Index matrix, Index row, Index k) {
    const bool is_a = role == Role::a;
    const ScaleGrid& grid = is_a ? problem.a_scales : problem.b_scales;
    const DType other = is_a ? problem.b_input : problem.input;
    const ScaleRoles roles = scale_roles(role);
    const Index i = block_of(row + grid.row_offset, grid.block_rows);
    const Index j = grid.has_group_index
                        ? static_cast<Index>(element(fixture, roles.group_index, 0, 0, k))
                        : block_of(k + grid.k_offset, grid.block_k);
    const double zero = grid.has_zero_points ? element(fixture, roles.zero_points, matrix, i, j)
                        : fixture.view(role).dtype == DType::int4 ? 8
                                                                  : 0;
    const double code = element(fixture, role, matrix, is_a ? row : k, is_a ? k : row) - zero;
    const double scale = grid.present() ? element(fixture, roles.values, matrix, i, j) : 1;
    const bool outer =
        grid.columns <= 1 && grid.block_rows <= 1 && !grid.has_zero_points && !grid.has_group_index;
    const double further =
        grid.outer_rows == 0 ? 1 : element(fixture, roles.outer, matrix, row % grid.outer_rows, 0);
    if (is_code(other) || outer) return {code, scale * further};
    return {plain::round_to(format_of(other), static_cast<float>(code * scale)), further};
  }

  /// One instruction lines its terms up with the largest, and drops what is below `bits` of it.
  static double add_coarsely(double sum, const std::vector<double>& products, int bits) {
    double largest = std::abs(sum);
    for (const double product : products) largest = std::max(largest, std::abs(product));
    if (largest == 0) return 0;
    const double unit = std::ldexp(1.0, std::ilogb(largest) + 1 - bits);
    double total = std::trunc(sum / unit);
    for (const double product : products) total += std::trunc(product / unit);
    return total * unit;
  }

  [[nodiscard]] float sum(const Fixture& fixture, const Problem& problem,
                          const plain::Place& at) const {
    const int bits = is_fp8(problem.input) && is_fp8(problem.b_input) ? 14 : 40;
    const Index run = problem.precision == Precision::fast_sums ? problem.k : 128;
    float total = 0;
    double partial = 0;
    double scale = 0;
    std::vector<double> products;
    const auto multiply = [&] {
      partial = add_coarsely(partial, std::exchange(products, {}), bits);
    };
    const auto promote = [&] {
      multiply();
      total = static_cast<float>(total + std::exchange(partial, 0) * scale);
    };
    for (Index k = 0; k < problem.k; ++k) {
      if (k >= skip_from && k < skip_from + skip_count) continue;
      const auto [a, a_scale] = factor(fixture, problem, Role::a, at.matrix, at.row, k);
      const auto [b, b_scale] = factor(fixture, problem, Role::b, at.matrix, at.column, k);
      if (k % run == 0 || a_scale * b_scale != scale) promote();
      if (k % 32 == 0) multiply();
      scale = a_scale * b_scale;
      products.push_back(a * b);
    }
    promote();
    return static_cast<float>(fixture.workload().alpha) * total +
           static_cast<float>(element(fixture, Role::bias, at.matrix, 0, at.column));
  }

  [[nodiscard]] float result(const Fixture& fixture, const Problem& problem,
                             const plain::Place& at) const {
    const auto half = [&](Index which) {
      const Index column = problem.gate == Gate::none     ? at.column
                           : problem.gate == Gate::halves ? at.column + which * problem.d_columns()
                                                          : 2 * at.column + which;
      return sum(fixture, problem, {at.matrix, at.row, column});
    };
    const auto term = [&](Role role) {
      return static_cast<float>(element(fixture, role, at.matrix, at.row, at.column));
    };
    const float gate = half(swaps_halves ? 1 : 0);
    const float up = problem.gate == Gate::none ? 1 : half(swaps_halves ? 0 : 1);
    return (expression ? expression(gate, up, term(tensor_role(0)))
                       : static_cast<float>(activated(problem.activation, gate)) * up) +
           term(Role::residual);
  }

  static double scale_by(ScaleRule rule, float largest, DType codes) {
    const auto most = static_cast<float>(plain::floating_of(format_of(codes)).largest);
    const double scale =
        rule == ScaleRule::ratio ? largest / most
        : rule == ScaleRule::ocp
            ? std::exp2(std::floor(std::log2(double{largest})) - std::floor(std::log2(most)))
            : std::exp2(std::ceil(std::log2(double{largest} / most)));
    return std::max(scale, 0x1p-127);
  }

  static void store(const Fixture& fixture, const Problem& problem, Index matrix,
                    const std::vector<float>& results) {
    const plain::Matrix d = matrix_of(fixture.view(Role::d));
    const plain::Matrix scales = matrix_of(fixture.view(Role::d_scales));
    const auto scale_at = [&](Index i) {
      return scales.offset(matrix, block_of(i / d.columns, problem.d_scales.block_rows),
                           block_of(i % d.columns, problem.d_scales.block_k));
    };
    std::map<Index, float> largest;
    for (Index i = 0; i < std::ssize(results); ++i) {
      largest[scale_at(i)] = std::max(largest[scale_at(i)], std::abs(results[i]));
    }
    if (scales.present() && problem.d_scale_rule != ScaleRule::given) {
      for (const auto& [offset, x] : largest) {
        scales.store(offset, scale_by(problem.d_scale_rule, x, problem.output));
      }
    }
    for (Index i = 0; i < std::ssize(results); ++i) {
      const auto scale = static_cast<float>(scales.present() ? scales.load(scale_at(i)) : 1);
      d.store(d.offset(matrix, i / d.columns, i % d.columns), results[i] / scale);
    }
  }
};

}  // namespace gemmloom::tools
