// Runs products of any configuration through verification, on the GPU if there is one.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "jit/compile.hpp"
#include "problem/fields.hpp"
#include "select/selector.hpp"
#include "support/sample.hpp"
#include "verify/verify.hpp"

namespace gemmloom::tests {

constexpr const char* amd_chips[] = {"mi300x", "mi355x", "rx7900xtx", "rx9070xt", "rx6900xt"};

struct Product {
  Workload workload;
  Config config;
  std::string story;  // how to make it again
};

/// For settings that only NVIDIA's chips have.
inline Device& nvidia_device() {
  return is_amd(open_device().chip().target) ? open_device("h100") : open_device();
}

inline Fields with_shape(Fields fields, std::int64_t m, std::int64_t n, std::int64_t k) {
  fields["m"] = std::to_string(m);
  fields["n"] = std::to_string(n);
  fields["k"] = std::to_string(k);
  return fields;
}

inline Product make_product(const Fields& fields, const Config& config) {
  std::string story;
  for (const auto& [name, value] : fields) story += fmt::format("{}={} ", name, value);
  return {tools::parse_workload(fields), config, story + to_string(config)};
}

inline Product make_product(const Fields& fields, std::string_view request = {},
                            const Device& device = open_device()) {
  return make_product(fields,
                      choose_config(tools::parse_workload(fields).problem, device.chip(), request));
}

inline void expect_right(const std::vector<Product>& all, Device& device = open_device()) {
  const std::vector<Product> products = sampled(all);
  ASSERT_FALSE(products.empty());
  // Compiling takes longer than running, so it goes first, on all cores.
  jit::parallel_for(products.size(), [&](std::size_t i) {
    const LaunchPlan plan(device, products[i].workload.problem, products[i].config);
  });
  for (const Product& product : products) {
    const LaunchPlan plan(device, product.workload.problem, product.config);
    const tools::Fixture fixture(device, product.workload);
    EXPECT_EQ(tools::verify(fixture, tools::multiply_with(plan)).failure, "") << product.story;
  }
}

}  // namespace gemmloom::tests
