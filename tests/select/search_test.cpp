// The quick search chooses what scoring every candidate would.
#include <cmath>
#include <random>

#include "select/candidates.hpp"
#include "select/cost.hpp"
#include "select/menu.hpp"
#include "support/products.hpp"
#include "verify/sheet.hpp"

namespace gemmloom::tests {
namespace {

const std::vector<Fields> kinds = {
    {},
    {{"layout", "rr"}},
    {{"layout", "crc"}, {"dtype", "f16"}, {"out_dtype", "f32"}},
    {{"dtype", "f32"}, {"precision", "tf32"}},
    {{"batch", "6"}, {"beta", "1"}},
    {{"max_sms", "1"}},
    {{"max_sms", "77"}},
    {{"batch_invariant", "1"}},
    {{"gate", "halves"}, {"activation", "silu"}},
    {{"out_dtype", "fp8_e4m3"}, {"d_block", "1x128"}},
    {{"dtype", "fp8_e4m3"}, {"a_block", "1x128"}, {"b_block", "128x128"}},
    {{"dtype", "int8"}, {"a_block", "1xall"}, {"b_block", "1xall"}},
    {{"b_dtype", "int4"}, {"b_block", "1x128"}},
    {{"b_dtype", "mxfp4"}, {"preshuffled", "1"}},
    {{"experts", "8"}},
    {{"experts", "64"}, {"gather", "4000"}},
    {{"experts", "5"}, {"grouping", "masked"}},
    {{"experts", "4"}, {"grouping", "depth"}, {"layout", "cr"}}};

Fields draw(unsigned seed) {
  std::mt19937 random(seed);
  const auto size = [&](std::int64_t step) {
    const double bits = static_cast<double>(random() % 1500) / 100;
    return detail::round_up(static_cast<std::int64_t>(std::exp2(bits)), step);
  };
  const std::int64_t m = size(1);
  const std::int64_t n = size(random() % 4 == 0 ? 2 : 64);
  const std::int64_t k = size(random() % 4 == 0 ? 2 : 64);
  return with_shape(kinds[seed % kinds.size()], m, n, k);
}

void expect_floors_hold(const Problem& problem, const Chip& chip, const Limits& limits) {
  const Request request = within(limits, {}, problem, chip);
  double tiling_share = 0;
  double split_share = 0;
  const auto visit = [&](const detail::Spec& tiling) {
    const auto take = [&](const Config& config, const Partition& partition) {
      ASSERT_TRUE(is_usable(tiling)) << to_string(config);
      const Floors floors(problem, chip, {.spec = tiling, .sms = config.sms},
                          {problem, chip, tiling, {}});
      const double predicted = predict_us(problem, chip, config, partition);
      tiling_share = std::max(tiling_share, floors.tiling_us() / predicted);
      split_share = std::max(split_share, floors.split_us(config) / predicted);
    };
    complete(problem, chip, request, tiling, take, ignore_rejection);
  };
  Tiler{problem, chip, request, visit, ignore_rejection}.start(detail::PipelineKind::specialized);
  EXPECT_GT(tiling_share, 0);
  EXPECT_LE(tiling_share, 1);
  EXPECT_LE(split_share, 1);
}

void expect_search_exact(const Workload& gemm, const Chip& chip) {
  EXPECT_EQ(to_string(choose_config(gemm.problem, chip, "", gemm.limits)),
            to_string(rank_configs(gemm.problem, chip, "", gemm.limits).front().config));
  EXPECT_EQ(to_string(search_specialized(gemm.problem, chip, gemm.limits).value()),
            to_string(choose_config(gemm.problem, chip, "pipeline=specialized", gemm.limits)));
  expect_floors_hold(gemm.problem, chip, gemm.limits);
}

TEST(Search, IsExactOnDrawnProducts) {
  for (unsigned seed = 0; seed < 20 * kinds.size(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    expect_search_exact(tools::parse_workload(draw(seed)),
                        find_chip(seed % 5 == 0 ? "h200" : "h100"));
  }
}

TEST(Search, IsExactOnConvolutions) {
  const Chip chip = find_chip("h100");
  for (const char* operation : {"conv", "conv_input_grad", "conv_weight_grad"}) {
    for (const char* channels : {"24", "256"}) {
      SCOPED_TRACE(fmt::format("{} of {} channels", operation, channels));
      tools::SheetRow row;
      row.fields = {{"op", operation},      {"batch", "32"},    {"height", "28"}, {"width", "28"},
                    {"channels", channels}, {"filters", "192"}, {"kernel", "3"},  {"stride", "2"}};
      ASSERT_TRUE(row.read_operation());
      expect_search_exact(row.gemms(chip, "").at(0), chip);
    }
  }
}

}  // namespace
}  // namespace gemmloom::tests
