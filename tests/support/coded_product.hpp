// Runs products of quantised factors, whose results must be exact.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <vector>

#include "operations/operations.hpp"
#include "plan/launch_plan.hpp"
#include "select/selector.hpp"
#include "support/coded_matrix.hpp"
#include "support/programs.hpp"

namespace gemmloom::tests {

struct CodedProduct {
  Format a, b;
  std::string config{};
  std::int64_t m = 40, n = 136, k = 416, batch = 1;
  Gate gate = Gate::none;
  bool preshuffled = false;
  Precision precision = Precision::exact;
};

struct Outcome {
  Config config;
  std::vector<float> d;
};

/// D in f32 of a (m x k) and b (k x n).
inline Outcome multiply(Device& device, const ConstView& a, ConstView b, Options options) {
  Memory shuffled;
  if (options.b_preshuffled) {
    shuffled = device.allocate(preshuffled_bytes(device.chip(), a.dtype, b, options));
    tests::program_of(
        [&](Program& program) { add_preshuffle(program, a.dtype, b, shuffled.get(), options); },
        device)
        .run(nullptr);
    b.data = shuffled.get();
  }
  const std::int64_t columns = options.gate == Gate::none ? b.columns : b.columns / 2;
  std::vector<float> values(a.batch * a.rows * columns);
  const std::size_t bytes = values.size() * sizeof(float);
  const Memory memory = device.allocate(bytes);
  device.fill(memory.get(), 0xff, bytes);
  const View d{memory.get(), DType::f32, a.rows, columns, columns, 1, a.batch, a.rows * columns};
  const Problem problem = describe(a, b, d, options);
  const Config config =
      choose_config(problem, device.chip(), options.config, {options.batch_invariant});
  const LaunchPlan plan(device, problem, config);
  device.with_workspace(plan.workspace_bytes(), nullptr, [&](void* workspace) {
    plan.run(operands_of(a, b, d, options), nullptr, workspace);
  });
  device.synchronize();
  device.copy(values.data(), memory.get(), bytes);
  return {config, values};
}

/// Returns the kernel's Spec, for a test to see which way it went.
inline detail::Spec expect_exact(Device& device, const CodedProduct& product) {
  const CodedMatrix a(device, product.a, product.m, product.k, product.batch, 1);
  const CodedMatrix b(device, product.b, product.n, product.k, product.batch, 2);
  const Outcome outcome = multiply(device, a.codes().view(), b.codes().transposed(),
                                   {.precision = product.precision,
                                    .config = product.config,
                                    .a_scales = a.scales(false),
                                    .b_scales = b.scales(true),
                                    .gate = product.gate,
                                    .b_preshuffled = product.preshuffled});
  const std::int64_t columns = product.gate == Gate::none ? product.n : product.n / 2;
  std::vector<double> line(product.k);
  std::vector<std::vector<double>> weights;
  std::size_t index = 0;
  for (std::int64_t matrix = 0; matrix < product.batch; ++matrix) {
    weights.assign(product.n, line);
    for (std::int64_t i = 0; i < product.n * product.k; ++i) {
      weights[i / product.k][i % product.k] = b.at(matrix, i / product.k, i % product.k);
    }
    for (std::int64_t row = 0; row < product.m; ++row) {
      for (std::int64_t k = 0; k < product.k; ++k) line[k] = a.at(matrix, row, k);
      const auto sum = [&](std::int64_t n) {
        return std::inner_product(line.begin(), line.end(), weights[n].begin(), 0.0);
      };
      for (std::int64_t n = 0; n < columns; ++n, ++index) {
        const auto wanted =
            static_cast<float>(product.gate == Gate::none     ? sum(n)
                               : product.gate == Gate::halves ? sum(n) * sum(columns + n)
                                                              : sum(2 * n) * sum(2 * n + 1));
        if (outcome.d[index] == wanted) continue;
        ADD_FAILURE() << fmt::format("{} x {}, {}x{}x{} on {} with {}: D[{}][{}][{}] is {}, not {}",
                                     name_of(product.a.type), name_of(product.b.type), product.m,
                                     product.n, product.k, device.name(), to_string(outcome.config),
                                     matrix, row, n, outcome.d[index], wanted);
        return outcome.config.spec;
      }
    }
  }
  return outcome.config.spec;
}

}  // namespace gemmloom::tests
