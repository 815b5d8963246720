// With GEMMLOOM_SAMPLE=SEED, as in CI, each wide sweep takes a quarter of its cases.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace gemmloom::tests {

/// Whether the running test takes its case number `index`: one of each four in a row.
inline bool is_sampled(std::size_t index) {
  const char* seed = std::getenv("GEMMLOOM_SAMPLE");
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string suite = test.test_suite_name();
  if (seed == nullptr || *seed == '\0' || suite.find("Wide") == std::string::npos) return true;
  std::mt19937_64 random(std::hash<std::string>{}(seed + suite + test.name()) + index / 4);
  return random() % 4 == index % 4;
}

/// A list of under four is taken whole, so that none comes out empty.
template <class Case>
std::vector<Case> sampled(const std::vector<Case>& cases) {
  if (cases.size() < 4) return cases;
  std::vector<Case> taken;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (is_sampled(i)) taken.push_back(cases[i]);
  }
  return taken;
}

}  // namespace gemmloom::tests
