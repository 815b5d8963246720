// Faults that users met in other libraries' quantised kernels, and bad scales.
#include <gmock/gmock.h>

#include "kernel/quantized/formats.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The emulator faults on any access past a buffer, and these are all of their exact size.
TEST(ScaledFaults, APartialTileHasItsScales) {
  expect_exact(h100(),
               {fp8_groups, fp8_blocks, "swap=0,tile=128x128x128,waves=8x1", 128 + 16, 256, 256});
  expect_exact(h100(), {fp8_rows, fp8_rows, "swap=0,tile=128x64x128,waves=8x1,cluster=2x1",
                        256 + 32, 72, 128});
}

TEST(ScaledFaults, SplitKMayCutAScaleBlock) {
  expect_exact(h100(), {fp8_groups, fp8_blocks, "tile=64x8x64,swap=1,split_k=8", 8, 136, 1600});
}

TEST(WideScaledFaults, EachKindOfCandidateIsRightOnATinyProduct) {
  const Problem problem = describe(
      {nullptr, DType::fp8_e4m3, 16, 32, 32, 1}, {nullptr, DType::fp8_e4m3, 32, 32, 1, 32},
      {nullptr, DType::f32, 16, 32, 32, 1},
      {.a_scales = {{nullptr, DType::f32, 1, 1}}, .b_scales = {{nullptr, DType::f32, 1, 1}}});
  const std::vector<Candidate> all = rank_configs(problem, h100().chip(), "pipeline=specialized");
  ASSERT_GE(all.size(), 4);
  for (const Candidate& candidate : all) {
    expect_exact(h100(), {fp8_tensor, fp8_tensor, to_string(candidate.config), 16, 32, 32});
  }
}

TEST(ScaledFaults, Int8SumsDoNotWrapRound) {
  constexpr std::int64_t k = (1 << 17) + 128;
  const RawMatrix lowest(h100(), {nullptr, DType::int8, 1, k}, false,
                         [](auto... /*place*/) { return 0x80; });
  EXPECT_EQ(multiply(h100(), lowest.view(), lowest.transposed(), {.config = "reduction=none"}).d[0],
            128.0F * 128 * k);
}

TEST(ScaledFaults, AGroupIndexOutOfRangeIsClamped) {
  const RawMatrix ones(h100(), {nullptr, DType::bf16, 1, 3}, false,
                       [](auto... /*place*/) { return 0x3f80; });
  const RawMatrix codes(h100(), {nullptr, DType::int8, 3, 1}, true,
                        [](auto... /*place*/) { return 1; });
  const RawMatrix scales(h100(), {nullptr, DType::f32, 2, 1}, true,
                         [](auto /*matrix*/, auto group, auto /*n*/) {
                           return bits_of_value(DType::f32, group == 0 ? 1 : 16);
                         });
  const RawMatrix index(h100(), {nullptr, DType::int32, 1, 3}, false,
                        [](auto /*matrix*/, auto /*row*/, auto k) {
                          return bits_of_value(DType::int32, k == 0 ? -7 : 1000);
                        });
  EXPECT_EQ(
      multiply(
          h100(), ones.view(), codes.view(),
          {.b_scales = {.values = scales.view(), .block_columns = 1, .group_index = index.view()}})
          .d[0],
      33);
}

void expect_refused(DType type, const Scales& scales, const char* message,
                    std::int64_t pitch = 300) {
  const auto call = [&] {
    describe({nullptr, DType::bf16, 4, 300, 300, 1}, {nullptr, type, 300, 576, 1, pitch},
             {nullptr, DType::bf16, 4, 576, 576, 1}, {.b_scales = scales});
  };
  EXPECT_THAT(call, ThrowsMessage<InvalidArgument>(HasSubstr(message)));
}

TEST(BadScales, GetAMessageWithTheShapeThatIsNeeded) {
  const ConstView right{nullptr, DType::f32, 3, 5, 5, 1};
  expect_refused(DType::fp8_e4m3, {{nullptr, DType::f32, 2, 4, 4, 1}, 128, 128},
                 "needs 3x5 of f32");
  expect_refused(DType::fp8_e4m3, {{nullptr, DType::f64, 3, 5, 5, 1}, 128, 128},
                 "needs 3x5 of f32");
  expect_refused(DType::fp8_e4m3, {right, 128, 128, 100, 100}, "needs 4x6");
  expect_refused(DType::fp8_e4m3, {right, 128, 128, 128}, "from 0 to 127");
  expect_refused(DType::fp8_e4m3, {right, -1, 128}, "a side of -1");
  expect_refused(DType::bf16, {right, 128, 128}, "only codes can");
  expect_refused(DType::fp8_e4m3, {right, 128, 128, 0, 0, right}, "only int8 and int4");
  expect_refused(DType::int4, {right, 128, 128, 0, 0, right}, "3x5 of int8");
  expect_refused(DType::int4, {right, 128, 128, 0, 0, {nullptr, DType::int8, 1, 5, 5, 1}},
                 "needs 3x5");
  expect_refused(DType::int4, {right, 128, 128, 0, 0, {}, right}, "1x300 of int32");
  expect_refused(DType::int4, {{nullptr, DType::f32, 3, 5, 1 << 30, 1}, 128, 128}, "4 GiB");
  expect_refused(DType::int4, {}, "need it to be even", 301);
}

TEST(Preshuffle, IsNotReadByAnotherInstruction) {
  const auto call = [] {
    expect_exact(open_device("rtx4090"), {.a = mxfp8, .b = fp8_rows, .preshuffled = true});
  };
  EXPECT_THAT(call, ThrowsMessage<InvalidArgument>(HasSubstr("preshuffled_bytes is 0")));
  const Fields fields{
      {"dtype", "mxfp8"}, {"b_dtype", "fp8_e4m3"}, {"b_block", "1xall"}, {"preshuffled", "1"}};
  EXPECT_THAT([&] { make_product(with_shape(fields, 64, 64, 256), {}, open_device("rtx4090")); },
              ThrowsMessage<InvalidArgument>(HasSubstr("another instruction")));
}

TEST(Preshuffle, RefusesABatchThatIsOneMatrix) {
  const auto call = [] {
    preshuffled_bytes(find_chip("h100"), DType::bf16, {nullptr, DType::int8, 64, 8, 1, 64, 4, 0},
                      {});
  };
  EXPECT_THAT(call, ThrowsMessage<InvalidArgument>(HasSubstr("a batch of 1")));
}

TEST(Preshuffle, LeavesAloneWhatItCannotSpeedUp) {
  const ConstView b{nullptr, DType::fp8_e4m3, 256, 64, 1, 256};
  const Chip chip = find_chip("h100");
  EXPECT_EQ(preshuffled_bytes(chip, DType::bf16, b, {}), 256 * 64);
  EXPECT_EQ(preshuffled_bytes(chip, DType::fp8_e4m3, b, {}), 0);
  EXPECT_EQ(preshuffled_bytes(chip, DType::bf16, b,
                              {.b_scales = {{nullptr, DType::f32, 16, 1, 1, 1}, 16}}),
            0);
  EXPECT_EQ(preshuffled_bytes(find_chip("rx7900xtx"), DType::bf16, b, {}), 0);
}

}  // namespace
}  // namespace gemmloom::tests
