// quantize and dequantize, against plain definitions.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "kernel/clean_code.hpp"
#include "kernel/plain_matrix.hpp"
#include "operations/operations.hpp"
#include "plan/quantize_plan.hpp"
#include "plan/sources.hpp"
#include "problem/views.hpp"
#include "select/coding.hpp"
#include "support/amd_tools.hpp"

namespace gemmloom::tests::plain {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Order by_columns{.column_major = true};

TEST(Formats, TheTablesHaveTheirPublishedEnds) {
  const auto ends = [](DType dtype) {
    return std::pair(table_of(dtype).upper_bound(0)->first, table_of(dtype).rbegin()->first);
  };
  EXPECT_EQ(ends(DType::fp8_e4m3), std::pair(0x1p-9, 448.0));
  EXPECT_EQ(ends(DType::fp8_e4m3_fnuz), std::pair(0x1p-10, 240.0));
  EXPECT_EQ(ends(DType::fp8_e5m2), std::pair(0x1p-16, 57344.0));
  EXPECT_EQ(ends(DType::fp8_e5m2_fnuz), std::pair(0x1p-17, 57344.0));
  EXPECT_EQ(ends(DType::fp4_e2m1), std::pair(0.5, 6.0));
}

TEST(Dequantize, GivesEachCodeItsValue) {
  for (const DType dtype : code_types) {
    Array codes(open_device(), dtype, 1, 1 << bits_in(dtype));
    Array values(open_device(), DType::f32, 1, codes.view().columns);
    dequantize(codes.fill_bits([](auto, auto, int64_t j) { return j; }).view(), {}, values.view());
    values.download();
    values.each([&](auto, auto, int64_t j) {
      const double wanted = value_of(dtype, j), found = values(0, 0, j);
      EXPECT_TRUE(same(found, wanted) &&
                  (wanted != 0 || std::signbit(found) == std::signbit(wanted)))
          << name_of(dtype) << " " << j;
    });
  }
}

TEST(Dequantize, GivesEachE8m0ScaleItsValue) {
  Array ones(open_device(), DType::int8, 256, 1), scales(open_device(), DType::e8m0, 256, 1);
  Array values(open_device(), DType::f32, 256, 1);
  scales.fill_bits([](auto, int64_t i, auto) { return i; });
  dequantize(ones.fill([](auto...) { return 1; }).view(), {scales.view(), 1, 0}, values.view());
  values.download();
  for (int i = 0; i < 256; ++i) EXPECT_TRUE(same(values(0, i, 0), value_of(DType::e8m0, i))) << i;
}

TEST(Dequantize, FollowsShardsZeroPointsAndGroups) {
  Device& device = open_device();
  Array codes(device, DType::int4, 7, 2101, {.padding = 2}, 2),
      index(device, DType::int32, 1, 2101);
  Array scales(device, DType::f16, 3, 22, by_columns, 2), zeros(device, DType::int8, 3, 22);
  codes.fill_small(1);
  scales.fill_small(2, 0.25);
  zeros.fill_small(3);
  index.fill_bits([](auto, auto, int64_t j) { return j * 7 % 22; });
  for (const bool indexed : {false, true}) {
    Array values(device, DType::bf16, 7, 2101, {indexed, 3}, 2);
    dequantize(codes.view(),
               {scales.view(), 4, 100, 3, 50, zeros.view(), indexed ? index.view() : View{}},
               values.view());
    values.download();
    values.each([&](int64_t b, int64_t i, int64_t j) {
      const int64_t row = (i + 3) / 4, group = indexed ? j * 7 % 22 : (j + 50) / 100;
      ASSERT_EQ(values(b, i, j),
                (codes(b, i, j) + 8 - zeros(0, row, group)) * scales(b, row, group));
    });
    EXPECT_TRUE(values.gaps_are_intact());
  }
}

/// Each value, each midpoint, the floats on both sides of those, and what lies outside.
std::vector<float> hard_values(DType dtype) {
  std::vector<float> values{INFINITY, -INFINITY, NAN, -NAN, 3e38F, -3e38F, 1e-42F, -1e-42F, -0.0F};
  double last = 1.25 * table_of(dtype).begin()->first;
  for (const auto& entry : table_of(dtype)) {
    for (const double near : {entry.first, (entry.first + last) / 2}) {
      const auto value = static_cast<float>(near);
      values.insert(values.end(),
                    {value, std::nextafter(value, INFINITY), std::nextafter(value, -INFINITY)});
    }
    last = entry.first;
  }
  return values;
}

TEST(Quantize, RoundsToNearestEvenAndSaturates) {
  for (const DType dtype : code_types) {
    const std::vector<float> values = hard_values(dtype);
    Array x(open_device(), DType::f32, 1, std::ssize(values));
    Array codes(open_device(), dtype, 1, std::ssize(values));
    quantize(x.fill([&](auto, auto, int64_t j) { return values[j]; }).view(), codes.view(), {});
    codes.download();
    codes.each([&](auto, auto, int64_t j) {
      ASSERT_TRUE(same(codes(0, 0, j), rounded(dtype, values[j])))
          << name_of(dtype) << " " << values[j];
    });
  }
}

// A product with the reciprocal alone would round some of these the other way.
TEST(Quantize, DividesAsF32Does) {
  const std::vector<float> values = hard_values(DType::fp8_e4m3);
  const std::vector<float> divisors{3, 0.7F, 1.9999999F, -11.3F, 1e-42F, 3e-38F, 7e35F, 0, NAN};
  Array x(open_device(), DType::f32, std::ssize(divisors), std::ssize(values));
  Array codes(open_device(), DType::fp8_e4m3, x.view().rows, x.view().columns);
  const Blocks blocks{1, 0, ScaleRule::given};
  Array scales = blocks.scales_for(open_device(), codes.view());
  scales.fill([&](auto, int64_t i, auto) { return divisors[i]; });
  x.fill([&](auto, int64_t i, int64_t j) { return values[j] * (i < 7 ? divisors[i] : 1); });
  quantize(x.view(), codes.view(), {scales.view(), 1, 0, ScaleRule::given});
  blocks.expect(x, codes, scales);
}

struct Conversion {
  int64_t rows, columns;
  Blocks blocks;
  DType code = DType::fp8_e4m3;
  Order x_order{}, code_order{};
  DType input = DType::bf16;
  int64_t batch = 1;
};

/// Rows and runs of columns differ in size, so that a scale from the wrong block shows.
void expect_right(const Conversion& of, Device& device = open_device()) {
  SCOPED_TRACE(fmt::format("{}x{} in blocks of {}x{} to {}", of.rows, of.columns, of.blocks.rows,
                           of.blocks.columns, name_of(of.code)));
  Array x(device, of.input, of.rows, of.columns, of.x_order, of.batch);
  Array codes(device, of.code, of.rows, of.columns, of.code_order, of.batch);
  Array scales = of.blocks.scales_for(device, codes.view());
  std::mt19937 random(of.rows);
  std::normal_distribution<double> normal;
  x.fill([&](auto, int64_t i, int64_t j) { return std::ldexp(normal(random), (i + j / 24) % 5); });
  Program program(device);
  add_quantize(program, x.view(), codes.view(),
               {scales.view(), of.blocks.rows, of.blocks.columns, of.blocks.rule});
  program.run(nullptr);
  of.blocks.expect(x, codes, scales);
}

const std::vector<Conversion> usual_conversions = {
    {19, 400, {1, 128, ScaleRule::ratio, DType::f32, by_columns}},
    {19, 400, {1, 32, ScaleRule::round_up, DType::e8m0}},
    {9, 333, {1, 32, ScaleRule::ocp, DType::e8m0}, DType::fp4_e2m1, {}, {.padding = 19}},
    {3, 1500, {1, 0}, DType::int8, {.padding = 4}, {.padding = 4}},
    {136, 144, {128, 128}},
    {272, 44, {128, 1}, DType::fp8_e5m2, {.padding = 4}, by_columns},
    {136, 144, {128, 128}, DType::fp8_e4m3_fnuz, {}, by_columns}};

TEST(Quantize, HoldsTheUsualBlocks) {
  for (const Conversion& of : usual_conversions) expect_right(of);
  for (const int i : {0, 5}) expect_right(usual_conversions[i], open_device("mi300x"));
}

TEST(Quantize, TakesAnyBlockAndStrides) {
  const Order spread{.padding = 1, .step = 3};
  const DType fp8 = DType::fp8_e4m3;
  for (const Conversion& of : std::vector<Conversion>{
           {1100, 40, {0, 0}, fp8, {}, {}, DType::bf16, 2},
           {2, 17000, {1, 0}},
           {70, 45, {0, 1}, fp8, spread, spread},
           {37,
            101,
            {5, 3, ScaleRule::ratio, DType::f16, spread},
            DType::int4,
            {},
            {},
            DType::f16,
            2},
           {37, 101, {3, 20, ScaleRule::ratio, DType::bf16}, DType::int4, {}, {}, DType::f32, 3},
           {101, 37, {7, 1, ScaleRule::given}, DType::fp4_e2m1, {}, by_columns},
           {600, 19, {0, 1}, fp8, {}, by_columns},
           {19, 400, {1, 128}, fp8, {.padding = 1}, {.padding = 1}}}) {
    expect_right(of);
  }
}

TEST(WideQuantize, TakesDrawnCases) {
  std::mt19937 random(3);
  const auto pick = [&](const auto& choices) { return choices[random() % std::size(choices)]; };
  constexpr int64_t sides[] = {0, 0, 1, 1, 1, 2, 3, 8, 12, 16, 32, 100, 128};
  constexpr int64_t extents[] = {1, 2, 7, 32, 48, 129, 256, 300};
  constexpr DType floats[] = {DType::bf16, DType::f16, DType::f32};
  for (int draw = 0; draw < 60; ++draw) {
    const DType code = pick(code_types);
    const auto order = [&](bool may_step) {
      const bool down = random() % 2 == 0, padded = random() % 3 == 0;
      return Order{down, padded ? 3 : 0, may_step && random() % 5 == 0 ? 2 : 1};
    };
    const auto rule = static_cast<ScaleRule>(random() % 4);
    const DType scale = rule != ScaleRule::ratio && draw % 2 == 0 ? DType::e8m0 : pick(floats);
    expect_right({pick(extents),
                  pick(extents),
                  {pick(sides), pick(sides), rule, scale, order(true)},
                  code,
                  order(true),
                  order(!is_4_bit(code)),
                  pick(floats),
                  1 + draw % 2},
                 open_device(draw % 4 == 0 ? "mi300x" : ""));
  }
}

TEST(Quantize, KeepsScalesFiniteAndShowsEachNan) {
  const std::vector<double> firsts{0, NAN, INFINITY, 1e-44, 1e-36, 1e-7, 448, 449, 1e9, 3e38};
  Array x(open_device(), DType::f32, std::ssize(firsts), 32);
  x.fill([&](auto, int64_t i, int64_t j) {
    return j == 9 ? firsts[i] : i < 3 ? i : firsts[i] / (j + 2);
  });
  for (const Blocks& blocks : {Blocks{1, 32},
                               {1, 32, ScaleRule::ratio, DType::f16},
                               {1, 32, ScaleRule::round_up, DType::f16},
                               {1, 32, ScaleRule::ocp, DType::e8m0}}) {
    Array codes(open_device(), DType::fp8_e4m3, x.view().rows, 32);
    Array scales = blocks.scales_for(open_device(), codes.view());
    quantize(x.view(), codes.view(), {scales.view(), 1, 32, blocks.rule});
    blocks.expect(x, codes, scales);
    EXPECT_GT(scales(0, 0, 0), 0);
    EXPECT_TRUE(std::isnan(scales(0, 1, 0)) && std::isnan(scales(0, 2, 0)));
  }
}

TEST(Quantize, BadArgumentsAreRefused) {
  Device& device = open_device();
  const View x{nullptr, DType::bf16, 0, 64, 64, 1};
  quantize(x, {nullptr, DType::int8, 0, 64, 64, 1}, {});  // nothing to do
  const Array values(device, DType::bf16, 4, 64), codes(device, DType::int4, 4, 64),
      scales(device, DType::f32, 4, 2), few(device, DType::int8, 3, 64);
  const auto expect = [](const char* cause, const ConstView& from, const View& to,
                         const OutputScales& with) {
    EXPECT_THAT([&] { quantize(from, to, with); },
                ThrowsMessage<InvalidArgument>(HasSubstr(cause)));
  };
  View null = values.view(), odd = codes.view(), over_x = scales.view();
  null.data = nullptr;
  odd.row_stride = 65;
  over_x.data = values.view().data;
  expect("x is int4: use bf16", codes.view(), codes.view(), {});
  expect("the matrix of codes is bf16", values.view(), values.view(), {});
  expect("x is 4x64", values.view(), few.view(), {});
  expect("x is a null pointer", null, codes.view(), {});
  expect("4-bit codes need it to be even", values.view(), odd, {});
  expect("needs 4x4 of f32", values.view(), codes.view(), {scales.view(), 1, 16});
  expect("x's scale overlaps x", values.view(), codes.view(), {over_x, 1, 32});
  EXPECT_THAT(
      [&] {
        dequantize(codes.view(), {scales.view(), 2, 32}, values.view());
      },
      ThrowsMessage<InvalidArgument>(HasSubstr("needs 2x2 of f32")));
  EXPECT_THAT([&] { dequantize(codes.view(), {}, null); },
              ThrowsMessage<InvalidArgument>(HasSubstr("the result is a null pointer")));
}

std::vector<detail::QuantizeSpec> kernels_of(const Conversion& of) {
  const Array x(open_device(), of.input, of.rows, of.columns, of.x_order);
  const Array codes(open_device(), of.code, of.rows, of.columns, of.code_order);
  const Array scales = of.blocks.scales_for(open_device(), codes.view());
  const auto matrix = [](const View& view) {
    return Matrix{view.rows, view.columns, 1, element_bytes(view.dtype), layout_of(view)};
  };
  const OutputScales asked{scales.view(), of.blocks.rows, of.blocks.columns, of.blocks.rule};
  return QuantizePlan(matrix(x.view()), of.input, matrix(codes.view()), of.code,
                      describe_scales(asked, codes.view(), "x"), of.blocks.rule)
      .kernels();
}

TEST(Quantize, TheUsualBlocksTakeOneLaunch) {
  for (const Conversion& of : usual_conversions) EXPECT_EQ(kernels_of(of).size(), 1U);
}

void expect_clean_on(const Chip& chip) {
  std::vector<Conversion> cases = usual_conversions;
  cases.push_back({1100, 40, {0, 0}});
  for (const Conversion& of : cases) {
    for (const detail::QuantizeSpec& spec : kernels_of(of))
      expect_clean_code(quantize_source(chip.target, spec), chip);
  }
  const ScaleGrid grid{.rows = 1, .has_zero_points = true, .has_group_index = true};
  expect_clean_code(
      dequantize_source(chip.target, full_coding(detail::Type::int4, grid), detail::Type::bf16),
      chip);
}

TEST(QuantizeCode, IsCleanOnHopper) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  expect_clean_on(find_chip("h100"));
}

TEST(WideQuantizeCode, IsCleanOnAmpere) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  expect_clean_on(find_chip("a100"));
}

TEST(WideQuantizeCode, IsCleanOnAmd) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  for (const char* chip : {"mi300x", "mi355x", "rx7900xtx"}) expect_clean_on(find_chip(chip));
}

}  // namespace
}  // namespace gemmloom::tests::plain
