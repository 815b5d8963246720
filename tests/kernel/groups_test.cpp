// Grouped and gathered products, with each other part of a kernel.
#include <algorithm>
#include <array>
#include <climits>
#include <random>

#include "check/subjects.hpp"
#include "support/products.hpp"
#include "support/quantized_fields.hpp"

namespace gemmloom::tests {
namespace {

// Groups that are empty, that start inside a vector, and that take several tiles. Rows are left
// over.
const Fields by_rows{{"m", "190"}, {"n", "144"}, {"k", "200"}, {"routing", "3/0/141/1/37"}};
const Fields masked =
    with(by_rows, {{"m", "70"}, {"grouping", "masked"}, {"routing", "70/0/5/33"}});
const Fields by_depth{{"m", "72"},      {"n", "80"},           {"k", "400"},
                      {"layout", "cr"}, {"grouping", "depth"}, {"routing", "62/0/277/5/0/43"}};
const Fields gathered{{"m", "90"}, {"n", "144"}, {"k", "200"}, {"gather", "31"}};
const Fields routed = with(by_rows, {{"gather", "31"}});

TEST(Groups, EachFormIsRight) {
  expect_right({make_product(by_rows), make_product(masked), make_product(by_depth),
                make_product(with(routed, swiglu))});
}

TEST(Groups, OfDepthAreSharedByTmaOrGathered) {
  const Fields wide = with(by_depth, {{"m", "200"}, {"n", "144"}});
  std::vector<Product> products;
  for (const Fields& fields : {wide, with(wide, {{"gather", "31"}})}) {
    for (const char* request : {"swap=0,tile=64x128x64,cluster=2x1,sms=2",
                                "swap=1,tile=64x192x64,cluster=1x2,split_k=3,reduction=workspace",
                                "pipeline=async,tile=64x64x32"})
      products.push_back(make_product(fields, request, nvidia_device()));
  }
  expect_right(products, nvidia_device());
  Device& amd = open_device("mi300x", true);
  expect_right({make_product(with(by_depth, {{"gather", "31"}}), "", amd)}, amd);
}

TEST(Groups, CodesAlongKEndWithTheirBlocks) {
  const Fields fp8 = with(by_depth, {{"k", "1000"},
                                     {"routing", "62/0/277/5/0/600"},
                                     {"dtype", "fp8_e4m3"},
                                     {"a_block", "1x128"},
                                     {"b_block", "1x128"}});
  const Fields by_k = with(fp8, {{"layout", "rc"}, {"k", "1024"}});
  std::vector<Product> products{make_product(fp8)};
  for (const char* request :
       {"swap=0,split_k=1,sms=2", "swap=1,reduction=workspace,split_k=3", "cluster=2x1",
        "reduction=cluster,split_k=2", "reduction=launch", "pipeline=async,tile=64x64x64"})
    products.push_back(make_product(by_k, request, nvidia_device()));
  expect_right(products, nvidia_device());
  for (const char* chip : {"a100", "mi355x"}) {
    Device& device = open_device(chip, true);
    expect_right({make_product(fp8, "", device)}, device);
  }
  EXPECT_THAT(
      [&] {
        make_product(with(fp8, {{"a_block", "1x64"}}));
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("a scale for each 128 of K")));
}

TEST(Groups, AGroupsLastRowsAreNotStoredByTma) {
  std::vector<Product> products;
  for (const char* request :
       {"swap=0,tile=128x64x64,sms=2", "swap=1,tile=64x128x64,consumers=alternating,sms=2"})
    products.push_back(make_product(by_rows, std::string(request) + ",store=tma", nvidia_device()));
  expect_right(products, nvidia_device());
}

TEST(Groups, SmallMaskedExpertsKeepToTheirRows) {
  std::vector<Product> products;
  for (const char* capacity : {"8", "16", "32"}) {
    products.push_back(
        make_product(with(with(masked, block_fp8),
                          {{"m", capacity}, {"n", "512"}, {"k", "512"}, {"routing", "8/0/1/7"}})));
  }
  expect_right(products);
}

/// Small f32 matrices of ones on the emulator, which faults outside them.
struct Ones {
  static constexpr std::int64_t side = 20, count = 4;
  std::vector<float> a = std::vector<float>(count * side * side, 1), b = a;
  std::vector<float> d = std::vector<float>(a.size(), -1);

  static View view(std::vector<float>& data, bool batched) {
    return {data.data(), DType::f32, side, side, side, 1, batched ? count : 1, side * side};
  }
  void multiply(Grouping kind, std::array<int, count> sizes) {
    // Expert g's weight is g + 1.
    for (std::size_t i = 0; i < b.size(); ++i) b[i] = 1 + static_cast<int>(i / (side * side));
    matmul(view(a, kind == Grouping::masked), view(b, kind != Grouping::depth),
           view(d, kind != Grouping::rows),
           {.emulate = true, .groups = {kind, {sizes.data(), DType::int32, 1, count, 0, 1}}});
  }
  [[nodiscard]] float at(std::int64_t matrix, std::int64_t row) const {
    return d[(matrix * side + row) * side];
  }
};

TEST(Groups, SizesOutOfRangeAreClamped) {
  Ones rows;
  rows.multiply(Grouping::rows, {5, INT_MIN, 2, INT_MAX});
  EXPECT_EQ(rows.at(0, 4), 20);
  EXPECT_EQ(rows.at(0, 5), 80);
  EXPECT_EQ(rows.at(0, 19), 80);
  EXPECT_EQ(rows.at(1, 0), -1);

  Ones counts;
  counts.multiply(Grouping::masked, {-3, 21, 1, INT_MAX});
  EXPECT_EQ(counts.at(0, 0), -1);
  EXPECT_EQ(counts.at(1, 19), 40);
  EXPECT_EQ(counts.at(2, 1), -1);
  EXPECT_EQ(counts.at(3, 19), 80);

  Ones depths;
  depths.multiply(Grouping::depth, {7, -9, 3, INT_MAX});
  EXPECT_EQ((std::array{depths.at(0, 0), depths.at(1, 0), depths.at(2, 0), depths.at(3, 0)}),
            (std::array<float, 4>{7, 0, 0, 13}));
}

// Waves pass many groups at once, but must clamp as if they took one at a time.
TEST(Groups, ManyThatAreIdleOrOutOfOrderAreWalkedAlike) {
  constexpr std::int64_t count = 150, side = 8;
  for (const Grouping kind : {Grouping::rows, Grouping::masked}) {
    const bool masked_rows = kind == Grouping::masked;
    const std::int64_t height = masked_rows ? 20 : 200, batch = masked_rows ? count : 1;
    std::minstd_rand random(1);
    std::vector<int> sizes;
    std::vector<float> wanted(batch * height * side, -1), d = wanted;
    std::vector<std::uint16_t> a(d.size(), 0x3f80), b;
    for (int group = 0, end = 0; group < count; ++group) {
      const int begin = masked_rows ? 0 : end;
      const int rows = random() % 7 != 0 || group / 40 == 1 ? 0 : static_cast<int>(random() % 22);
      sizes.push_back(random() % 19 == 0 ? begin - 3 : begin + rows);
      end = std::clamp<int>(sizes.back(), begin, static_cast<int>(height));
      b.insert(b.end(), side * side, std::bit_cast<std::uint32_t>(static_cast<float>(group)) >> 16);
      std::fill_n(wanted.begin() + ((masked_rows ? group * height : 0) + begin) * side,
                  (end - begin) * side, static_cast<float>(group * side));
    }
    matmul({a.data(), DType::bf16, height, side, side, 1, batch, height * side},
           {b.data(), DType::bf16, side, side, 1, side, count, side * side},
           {d.data(), DType::f32, height, side, side, 1, batch, height * side},
           {.config = "swap=1,tile=64x8x64,cluster=1x1,sms=5",
            .emulate = true,
            .groups = {kind, {sizes.data(), DType::int32, 1, count, 0, 1}}});
    EXPECT_EQ(d, wanted);
  }
}

TEST(Groups, GatheredRowsOutOfRangeAreClamped) {
  Ones ones;
  for (std::size_t i = 0; i < ones.a.size(); ++i)
    ones.a[i] = static_cast<float>(static_cast<int>(i / Ones::side));
  std::array<int, Ones::side> rows{INT_MIN, 7, INT_MAX};
  matmul(Ones::view(ones.a, false), Ones::view(ones.b, false), Ones::view(ones.d, false),
         {.emulate = true, .a_rows = {rows.data(), DType::int32, 1, Ones::side, 0, 1}});
  EXPECT_EQ((std::array{ones.at(0, 0), ones.at(0, 1), ones.at(0, 2)}),
            (std::array<float, 3>{0, 140, 380}));
}

// An orthogonal array: any two of these factors meet at every pair of their levels.
TEST(WideGroups, EveryPairOfPartsIsRight) {
  constexpr int levels = 5;
  const std::array<Fields, levels> forms{by_rows, masked, by_depth, gathered, routed};
  const std::array<Fields, levels> formats{Fields{{"dtype", "f16"}}, block_fp8, row_int8,
                                           int4_weights, mxfp4_weights};
  const std::array<Fields, levels> epilogues{
      Fields{{"beta", "1"}, {"out_dtype", "f32"}}, with(swiglu, {{"bias", "1"}}),
      Fields{{"residual", "1"}, {"activation", "relu"}},
      Fields{{"out_dtype", "fp8_e4m3"}, {"d_block", "1x32"}}, Fields{{"layout", "ccc"}}};
  const std::array<std::pair<const char*, std::string>, levels> engines{
      {{"h100", "pipeline=specialized"},
       {"a100", "pipeline=async"},
       {"mi300x", "pipeline=pingpong"},
       {"mi355x", "pipeline=memory"},
       {"rx9070xt", "pipeline=compute"}}};
  const std::array<const char*, levels> launches{"", ",split_k=2", ",sms=3", ",swap=1",
                                                 ",split_k=3,reduction=workspace,sms=2"};
  jit::parallel_for(std::size_t{levels} * levels, [&](std::size_t i) {
    const auto level = [&](std::size_t factor) { return (i / levels + factor * i) % levels; };
    Fields fields = with(with(forms[level(0)], formats[level(1)]), epilogues[level(2)]);
    if (forms[level(0)] == by_depth) {
      for (const char* refused : {"dtype", "b_dtype", "a_block", "b_block", "gate"})
        fields.erase(refused);
    }
    const auto& [chip, request] = engines[level(3)];
    Device& device = open_device(chip);
    expect_right({make_product(fields, request + launches[level(4)], device)}, device);
  });
}

TEST(WideGroups, TheOtherPipelinesAndClustersAreRight) {
  std::vector<Product> products;
  const auto add = [&](const Fields& fields, const char* request) {
    products.push_back(make_product(fields, request, nvidia_device()));
  };
  add(routed, "pipeline=direct_b");
  add(by_depth, "pipeline=wave_groups,stream_k=1");
  add(by_depth, "pipeline=specialized,split_k=3,reduction=launch");
  // Pairs turn for odd last tiles: in a first band and a later one, and over an odd number of
  // columns.
  add(by_rows, "swap=0,tile=64x64x64,cluster=2x1,sms=4");
  add(with(by_rows, swiglu),
      "swap=1,tile=128x16x64,waves=4x1,cluster=1x2,band=2,split_k=2,reduction=workspace");
  add(routed, "swap=1,tile=64x24x64,cluster=1x2,sms=2");
  add(with(routed, block_fp8), "swap=0,tile=128x256x128,waves=8x1,stages=3,sms=2");
  expect_right(products, nvidia_device());
}

TEST(WideGroups, SplitKIsRightOnRdna) {
  for (const char* chip : {"rx7900xtx", "rx9070xt"}) {
    Device& device = open_device(chip);
    expect_right({make_product(with(by_rows, {{"dtype", "f16"}}), "split_k=2", device)}, device);
  }
}

TEST(Groups, WhatLanesCopyNeedsAProxyFence) {
  const check::Subject subject = check::subject_of(
      {"swap=0,tile=64x16x64,stages=2,cluster=1x1,reduction=none,store=direct", routed});
  const check::Report report = check::check(subject);
  ASSERT_TRUE(report.findings.empty());
  const auto fence = std::ranges::find(report.syncs, emulator::Operation::fence_async_proxy,
                                       &emulator::Statement::operation);
  ASSERT_NE(fence, report.syncs.end());
  EXPECT_FALSE(check::is_clean_without(subject, {&*fence, 1}));
}

TEST(WideGroups, HaveNoRace) {
  check::for_each_clean(
      {{"swap=0,tile=128x16x64,waves=8x1,stages=2,cluster=2x1,reduction=none", by_rows},
       {"swap=0,tile=64x64x64,stages=3,cluster=1x1,store=tma", with(routed, {{"residual", "1"}})},
       {"swap=1,tile=64x16x128,stages=4,cluster=1x2,consumers=alternating",
        with(routed, block_fp8)},
       {"tile=64x64x64,stages=2,split_k=2,reduction=cluster", by_depth},
       {"swap=0,tile=128x64x64,waves=4x1,stages=2,cluster=2x1,reduction=none",
        with(by_depth, {{"gather", "31"}})},
       {"swap=0,tile=64x64x64,stages=2,cluster=1x1,reduction=none", with(by_rows, gate_gradient)},
       {"tile=64x64x64,stages=2,cluster=1x1,reduction=none",
        {{"m", "90"}, {"n", "144"}, {"k", "200"}, {"scattered_rows", "9/2/10/36"}}},
       {"pipeline=pingpong,tile=32x32x32,split_k=2,reduction=workspace", masked, "mi300x"}},
      [](const check::Subject& /*subject*/, const check::Report& report) {
        EXPECT_FALSE(report.syncs.empty());
      });
}

}  // namespace
}  // namespace gemmloom::tests
