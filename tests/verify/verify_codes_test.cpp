// Verification must pass right products of codes, with a gate or with FP8 output, and fail wrong
// ones.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "cli/describe.hpp"
#include "verify/coded_product.hpp"

namespace gemmloom::tools {
namespace {

using plain::Format;
using plain::from_small;
using testing::HasSubstr;

const std::string block_fp8 = "dtype=fp8_e4m3 a_block=1x128 b_block=128x128 ";

Verdict verdict_on(const std::string& line, const CodedProduct& product, Pass pass) {
  const Fixture fixture(open_device({}, true), workload_of(line));
  return verify_pass(fixture, product.on(fixture), pass);
}

void expect_passes(const std::string& line, const CodedProduct& product = {}) {
  for (const Pass pass : {Pass::exact, Pass::random}) {
    EXPECT_EQ(verdict_on(line, product, pass).failure, "") << line;
  }
}

void expect_fails(const std::string& line, const CodedProduct& product,
                  const std::string& cause = "wrong") {
  for (const Pass pass : {Pass::exact, Pass::random}) {
    EXPECT_THAT(verdict_on(line, product, pass).failure, HasSubstr(cause)) << line;
  }
}

TEST(Codes, HaveTheValuesOfTheirSpecifications) {
  struct Facts {
    Format format;
    unsigned one, largest_code;
    double smallest, largest;
    std::set<unsigned> nans;
  };
  for (const Facts& facts : std::vector<Facts>{
           {Format::e4m3, 0x38, 0x7e, 0x1p-9, 448, {0x7f, 0xff}},
           {Format::e4m3_fnuz, 0x40, 0x7f, 0x1p-10, 240, {0x80}},
           {Format::e5m2, 0x3c, 0x7b, 0x1p-16, 57344, {0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff}},
           {Format::e5m2_fnuz, 0x40, 0x7f, 0x1p-17, 57344, {0x80}}}) {
    EXPECT_EQ(from_small(facts.format, 1), facts.smallest);
    EXPECT_EQ(from_small(facts.format, facts.one), 1);
    EXPECT_EQ(from_small(facts.format, 0x80 + facts.largest_code), -facts.largest);
    EXPECT_EQ(plain::to_small(facts.format, 1e9), facts.largest_code);
    for (unsigned bits = 0; bits < 256; ++bits) {
      const double value = from_small(facts.format, bits);
      EXPECT_EQ(std::isnan(value), facts.nans.contains(bits)) << bits;
      if (!std::isfinite(value) || bits == 0x80) continue;
      EXPECT_EQ(plain::to_small(facts.format, value), bits);
    }
  }
  for (unsigned bits = 0; bits < 0x7d; ++bits) {
    EXPECT_EQ(from_small(Format::e5m2, bits), plain::from_f16(bits << 8));
  }
  EXPECT_EQ(from_small(Format::e8m0, 0), 0x1p-127);
  EXPECT_EQ(from_small(Format::int8, 0x80), -128);
  EXPECT_EQ(plain::round_to(Format::e4m3, 17), 16);
  EXPECT_EQ(plain::round_to(Format::e4m3, 19), 20);

  std::array<unsigned char, 5> bytes = {0x10, 0x32, 0x54, 0x76, 0xf9};
  const plain::Matrix nibbles{bytes.data(), Format::e2m1};
  std::vector<double> values(10);
  for (int i = 0; i < 10; ++i) values[i] = nibbles.load(i);
  EXPECT_THAT(values, testing::ElementsAre(0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.5, -6));
}

TEST(VerifyCodes, PassesRightProducts) {
  for (const std::string& line : std::vector<std::string>{
           block_fp8,
           block_fp8 + "out_dtype=f32 scale_order=cr b_block_offset=100x64",
           "dtype=fp8_e5m2 b_dtype=fp8_e4m3 a_block=1xall b_block=allxall out_dtype=f16 bias=1",
           "dtype=fp8_e4m3_fnuz out_dtype=f32 alpha=0.3",
           "dtype=int8 out_dtype=f32",
           "dtype=int4 a_block=allxall b_block=allxall a_zero_points=1 zero_points=1 out_dtype=f32",
           "dtype=mxfp8 b_dtype=mxfp4 out_dtype=f32 batch=2 broadcast=b",
           "b_dtype=int4 b_block=1x64 zero_points=1 group_index=1 out_dtype=f32",
           "dtype=f16 b_dtype=fp8_e5m2 b_block=1xall layout=cr out_dtype=f32",
           "dtype=int8 b_dtype=f32 a_block=3x7",
           "b_dtype=nvfp4 out_dtype=f32 batch=2",
           "dtype=nvfp4 out_dtype=f32",
           "gate=halves activation=silu bias=1 residual=1 out_dtype=f32",
           "gate=interleaved b_dtype=mxfp4 out_dtype=f16",
           "out_dtype=fp8_e4m3 residual=1",
           "out_dtype=fp8_e4m3 d_block=1x8 activation=relu",
           "out_dtype=fp8_e5m2_fnuz d_block=2x5 scale_dtype=bf16 batch=2",
           "out_dtype=mxfp8 gate=halves",
           "out_dtype=mxfp8 scale_rule=ocp",
           "out_dtype=fp8_e4m3 d_block=allxall scale_rule=given gate=halves"}) {
    for (const char* shape : {"m=9 n=34 k=301 ", "m=1 n=2 k=1 ", "m=2 n=2 k=0 ", "m=0 n=2 k=2 "}) {
      expect_passes(shape + line);
    }
  }
}

// An H100 gives 1.2e-4, and 1.3e-3 to 4.3e-3 with fast sums: the model must be as coarse.
TEST(VerifyCodes, PassesTheCoarseSumsOfAnH100AndNoCoarser) {
  const std::string line =
      "m=16 n=16 k=8192 dtype=fp8_e4m3 a_block=1xall b_block=1xall out_dtype=f32 ";
  EXPECT_GT(verdict_on(line, {}, Pass::random).relative_error, 1.2e-4);
  EXPECT_GT(verdict_on(line + "precision=fast_sums", {}, Pass::random).relative_error, 1.3e-3);
  expect_passes("m=2 n=2 k=131072 dtype=fp8_e4m3 out_dtype=f32 precision=fast_sums");
  expect_passes("m=1 n=2 k=400000 dtype=fp8_e4m3 out_dtype=f32 precision=fast_sums");
  const CodedProduct unpromoted{.misread = [](Problem& p) { p.precision = Precision::fast_sums; }};
  EXPECT_NE(verdict_on(line, unpromoted, Pass::random).failure, "");
}

TEST(VerifyCodes, FailsOneDroppedKTileOfADeepProduct) {
  const CodedProduct product{.skip_from = 65536, .skip_count = 64};
  const std::string shape = "m=3 n=3 k=131072 ";
  expect_fails(shape + block_fp8, product);
  expect_fails(shape + "b_dtype=int4 b_block=1x128", product);
  EXPECT_NE(verdict_on(shape + "dtype=fp8_e4m3 precision=fast_sums", product, Pass::exact).failure,
            "");
}

TEST(VerifyCodes, FailsAMisplacedScale) {
  const std::string shape = "m=4 n=130 k=256 ";
  const std::string int4 = shape + "b_dtype=int4 b_block=1x64 zero_points=1 group_index=1";
  expect_fails(shape + block_fp8, {.misread = [](Problem& p) { p.b_scales.block_rows = 129; }});
  expect_fails(shape + block_fp8, {.misread = [](Problem& p) { p.a_scales.block_k = 129; }});
  expect_fails(shape + block_fp8, {.misread = [](Problem& p) { p.a_scales.block_rows = 0; }});
  expect_fails(shape + block_fp8 + "b_block_offset=0x8",
               {.misread = [](Problem& p) { p.b_scales.k_offset = 0; }});
  expect_fails(int4, {.misread = [](Problem& p) { p.b_scales.has_zero_points = false; }});
  expect_fails(int4, {.misread = [](Problem& p) {
                 p.b_scales.has_group_index = false;
                 p.b_scales.block_k = 64;
               }});
}

TEST(VerifyCodes, GivesNeighbouringBlocksDifferentPowersOfTwo) {
  const Fixture fixture(open_device({}, true), workload_of("m=20 n=1 k=640 dtype=mxfp4"));
  prepare(fixture, Pass::exact);
  const plain::Matrix scales = matrix_of(fixture.view(Role::a_scales));
  for (int i = 1; i < 20; ++i) {
    for (int j = 1; j < 20; ++j) {
      EXPECT_NE(scales.load(0, i, j), scales.load(0, i - 1, j));
      EXPECT_NE(scales.load(0, i, j), scales.load(0, i, j - 1));
    }
  }
}

TEST(VerifyGate, FailsTheWrongPairs) {
  const std::string line = "m=5 n=16 k=64 gate=halves activation=silu";
  expect_fails(line, {.swaps_halves = true});
  expect_fails(line, {.misread = [](Problem& p) { p.gate = Gate::interleaved; }});
  expect_fails(line, {.skip_count = 1});
}

TEST(VerifyOutputScales, FailsAnotherRuleOrAStrayWrite) {
  const std::string line = "m=9 n=64 k=64 out_dtype=fp8_e4m3 d_block=1x32 ";
  const auto by = [](ScaleRule rule) {
    return CodedProduct{.misread = [=](Problem& p) { p.d_scale_rule = rule; }};
  };
  expect_fails(line, by(ScaleRule::round_up), "scales are too large");
  expect_fails(line + "scale_rule=round_up", by(ScaleRule::ocp));
  expect_fails(line + "scale_rule=round_up", by(ScaleRule::given));
  expect_fails(line, {.skip_count = 16});
  expect_fails(line + "scale_rule=given", {.skip_count = 16});
  expect_fails(
      line,
      {.tamper =
           [](const Fixture& fixture) { matrix_of(fixture.view(Role::d_scales)).store(18, 1); }},
      "outside D's scales");
}

TEST(VerifyExpression, PassesItsOwnValuesAndNoOthers) {
  const std::string jump =
      "m=9 n=21 k=64 batch=2 residual=1 expression=acc>t?acc*t:0.5F tensors=t:MxN:bf16";
  const auto step = [](float acc, float /*up*/, float t) { return acc > t ? acc * t : 0.5F; };
  expect_passes(jump, {.expression = step});
  expect_fails(jump, {.skip_count = 1, .expression = step});
  expect_fails(jump, {.expression = [](float acc, float /*up*/, float t) { return acc * t; }});

  const std::string gated =
      "m=5 n=20 k=64 gate=halves alpha=0.3 out_dtype=f32 expression=gate-up*t tensors=t:1xN";
  const auto difference = [](float gate, float up, float t) { return gate - up * t; };
  expect_passes(gated, {.expression = difference});
  expect_fails(gated, {.swaps_halves = true, .expression = difference});
}

}  // namespace
}  // namespace gemmloom::tools
