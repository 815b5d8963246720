// A product computed on the host with the arithmetic of a GPU, and with faults on request.
#pragma once

#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <vector>

#include "verify/verify.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {

/// With the standard library's functions, which verification does not use.
inline double activated(Activation activation, double x) {
  const double cubic = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return activation == Activation::relu        ? std::fmax(x, 0)
         : activation == Activation::gelu      ? x * (1 + std::erf(x / std::numbers::sqrt2)) / 2
         : activation == Activation::gelu_tanh ? x * (1 + std::tanh(cubic)) / 2
         : activation == Activation::silu      ? x / (1 + std::exp(-x))
                                               : x;
}

struct HostProduct {
  /// These K are left out.
  std::int64_t skip_from = 0, skip_count = 0;
  /// Every sum is multiplied by this.
  double distortion = 1;
  /// f32 inputs lose their low 13 bits, whatever the problem asks for.
  bool force_tf32 = false;
  /// The activation is off by this much of its argument.
  double activation_error = 0;
  /// Changes what the product takes to be asked of it.
  std::function<void(Problem&)> misread = [](Problem& /*problem*/) {};
  /// The same for the groups' sizes and A's rows.
  std::function<void(std::vector<int>& sizes, std::vector<int>& a_rows)> misroute =
      [](std::vector<int>& /*sizes*/, std::vector<int>& /*a_rows*/) {};
  /// Called last, on D in host memory.
  std::function<void(const plain::Matrix&)> tamper = [](const plain::Matrix& /*d*/) {};

  /// Works on any device, through copies of the fixture's buffers.
  [[nodiscard]] Multiply on(const Fixture& fixture) const {
    return [*this, &fixture](const Operands& operands) {
      const Copy a(fixture, Role::a);
      const Copy b(fixture, Role::b);
      const Copy c(fixture, operands.c == operands.d ? Role::d : Role::c);
      const Copy d(fixture, Role::d);
      const Copy bias(fixture, Role::bias);
      const Copy residual(fixture, operands.residual == operands.d ? Role::d : Role::residual);
      Workload workload = fixture.workload();
      misread(workload.problem);
      const Copy gathered(fixture, Role::a_rows);
      std::vector<int> a_rows(workload.problem.m);
      for (int i = 0; i < std::ssize(a_rows); ++i) {
        a_rows[i] = gathered.matrix.present() ? gathered.matrix.at<int>(i) : i;
      }
      misroute(workload.group_sizes, a_rows);
      compute(workload, a_rows, a.matrix, b.matrix, c.matrix, bias.matrix, residual.matrix,
              d.matrix);
      tamper(d.matrix);
      fixture.device().copy(fixture.buffer(Role::d).data(), d.bytes.data(), d.bytes.size());
    };
  }

 private:
  struct Copy {
    Copy(const Fixture& fixture, Role role)
        : bytes(fixture.buffer(role).size()), matrix(matrix_of(fixture.view(role))) {
      if (bytes.empty()) return;
      const std::byte* source = fixture.buffer(role).data();
      fixture.device().copy(bytes.data(), source, bytes.size());
      matrix.first = bytes.data() + (static_cast<std::byte*>(matrix.first) - source);
    }
    std::vector<std::byte> bytes;
    plain::Matrix matrix;
  };

  static double truncated(double value, int fraction_bits) {
    const auto bits = plain::same_bits<plain::Word>(value);
    return plain::same_bits<double>(bits & ~plain::Word{0} << (52 - fraction_bits));
  }

  /// Tensor cores add a few exact products at a time, and truncate. Other units round each one.
  [[nodiscard]] double sum(const Problem& problem, const std::function<double(plain::Index)>& a,
                           const std::function<double(plain::Index)>& b) const {
    const bool tf32 = force_tf32 || arithmetic_name(problem) == "tf32";
    const int step = tf32 ? 8 : element_bytes(problem.input) == 2 ? 16 : 0;
    double total = 0;
    for (plain::Index k = 0; k < problem.k; ++k) {
      if (k >= skip_from && k < skip_from + skip_count) continue;
      total += tf32 ? truncated(a(k), 10) * truncated(b(k), 10) : a(k) * b(k);
      if (step == 0 && problem.input == DType::f32) total = static_cast<float>(total);
      if (step != 0 && (k + 1) % step == 0) total = truncated(total, 23);
    }
    return (step != 0 ? truncated(total, 23) : total) * distortion;
  }

  void compute(const Workload& workload, const std::vector<int>& a_rows, const plain::Matrix& a,
               const plain::Matrix& b, const plain::Matrix& c, const plain::Matrix& bias,
               const plain::Matrix& residual, const plain::Matrix& d) const {
    const Problem& problem = workload.problem;
    const auto rounded = [&](double value) {
      return problem.input == DType::f64 ? value : static_cast<float>(value);
    };
    for (plain::Index i = 0; i < d.count(); ++i) {
      const plain::Index matrix = i / d.columns / d.rows;
      const plain::Index row = i / d.columns % d.rows;
      const plain::Index column = i % d.columns;
      const auto in_group = [&](plain::Index index) {
        const std::vector<int>& sizes = workload.group_sizes;
        const bool masked = problem.grouping == Grouping::masked;
        const int start = masked ? 0 : std::accumulate(sizes.begin(), sizes.begin() + matrix, 0);
        return index >= start && index < start + sizes[matrix];
      };
      if (problem.has_ragged_rows() && !in_group(row)) continue;
      const double total = sum(
          problem,
          [&](plain::Index k) {
            const bool outside = problem.grouping == Grouping::depth && !in_group(k);
            return outside ? 0 : a.load(matrix, a_rows[row], k);
          },
          [&](plain::Index k) { return b.load(b.offset(matrix, k, column)); });
      const double addend = problem.reads_c ? c.load(c.offset(matrix, row, column)) : 0;
      double value = rounded(rounded(rounded(workload.alpha) * total) +
                             rounded(rounded(workload.beta) * addend));
      if (problem.has_bias) value = rounded(value + bias.load(bias.offset(matrix, 0, column)));
      value = rounded(activated(problem.activation, value) + activation_error * value);
      if (problem.has_residual) value += residual.load(residual.offset(matrix, row, column));
      d.store(d.offset(matrix, row, column), rounded(value));
    }
  }
};

}  // namespace gemmloom::tools
