// What the selector offers, and what it refuses.
#include <gmock/gmock.h>

#include "select/partition.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;

Problem problem_of(std::int64_t m, std::int64_t n, std::int64_t k, const Fields& fields = {}) {
  return tools::parse_workload(with_shape(fields, m, n, k)).problem;
}

TEST(Selector, EachConfigurationReadsBackAsItself) {
  const Chip chip = find_chip("h100");
  for (const Problem& problem :
       {problem_of(16, 4096, 4096), problem_of(2177, 6144, 777, {{"layout", "crc"}}),
        problem_of(300, 200, 9000, {{"dtype", "f64"}})}) {
    for (const Candidate& candidate : rank_configs(problem, chip)) {
      const std::string text = to_string(candidate.config);
      ASSERT_TRUE(choose_config(problem, chip, text) == candidate.config) << text;
      const Partition partition(problem, chip, candidate.config);
      ASSERT_LE(partition.partial_bytes + partition.counter_bytes, 64'000'000) << text;
    }
  }
}

TEST(Selector, RefusesNoShapeOnAnyChip) {
  const std::int64_t extents[] = {0, 1, 129, 150000, max_extent};
  for (const char* name : {"h100", "a100", "rtx5090"}) {
    for (int draw = 0; draw < 125; ++draw) {
      const std::int64_t m = extents[draw % 5], n = extents[draw / 5 % 5], k = extents[draw / 25];
      if (std::max({m * n, m * k, n * k}) > std::int64_t{1} << 35) continue;
      const Fields fields = {{"dtype", draw % 7 == 0 ? "f64" : "bf16"},
                             {"layout", draw % 2 == 0 ? "rc" : "crc"}};
      EXPECT_NO_THROW(choose_config(problem_of(m, n, k, fields), find_chip(name)))
          << name << " " << draw;
    }
  }
}

TEST(Selector, FillsTheChipWithFewRowsOrADeepK) {
  const Chip chip = find_chip("h100");
  const Problem thin = problem_of(8, 8192, 8192);
  const Config config = choose_config(thin, chip);
  EXPECT_LE(config.spec.tile_rows(config.spec.users_a()), 64);
  EXPECT_GE(Partition(thin, chip, config).clusters * config.spec.cluster_size(), 120);
  EXPECT_GT(choose_config(problem_of(128, 128, 131072), chip).split_k, 8);
}

TEST(Selector, SaysWhyARequestCannotWork) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"tile", "is not key=value"},
      {"tile=128x128", "use MxNxK"},
      {"stages=2,stages=3", "given twice"},
      {"pipeline=fast", "use specialized, memory"},
      {"split_k=0", "from 1 to 1000"},
      {"pipeline=specialized,tile=128x100x64", "steps of 8"},
      {"pipeline=specialized,tile=256x256x64", "do not fit in registers"},
      {"tile=128x256x64,stages=9", "do not fit in shared memory"},
      {"pipeline=pingpong,scheduler=interwave", "no interwave form"},
      {"pipeline=memory,stages=9", "1 to 8"},
      {"pipeline=async,cluster=2x1", "only the specialized pipeline"},
      {"split_k=2,stream_k=1", "exclude each other"},
      {"reduction=launch,split_k=64", "more than 64 MB"},
      {"mma=32x32x8", "mma must be"}};
  for (const auto& entry : cases) {
    EXPECT_THAT(
        [&] { choose_config(problem_of(4096, 4096, 4096), find_chip("h100"), entry.first); },
        testing::ThrowsMessage<Error>(HasSubstr(entry.second)));
  }
}

}  // namespace
}  // namespace gemmloom::tests
