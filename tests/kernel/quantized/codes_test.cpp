// Every code and every scale has the value that its specification gives, on each way to a sum.
#include <cmath>
#include <functional>

#include "kernel/quantized/formats.hpp"

namespace gemmloom::tests {
namespace {

struct Way {
  const char* chip;
  DType against;
  const char* config = "";
};

constexpr std::int64_t depth = 64;

/// Multiplies a row of ones by rows that each hold one code, among zeros.
void expect_values(const Way& way, DType type, std::int64_t count, const RawMatrix& scales,
                   const std::function<unsigned(std::int64_t)>& code_of,
                   const std::function<double(std::int64_t)>& value_of) {
  Device& device = open_device(way.chip);
  const unsigned one = bits_of_value(way.against, 1);
  const unsigned zero = type == DType::int4 ? 8 : 0;
  const RawMatrix ones(device, {nullptr, way.against, 1, depth}, false,
                       [&](auto... /*place*/) { return one; });
  const RawMatrix codes(device, {nullptr, type, count, depth}, false,
                        [&](auto /*matrix*/, auto row, auto k) {
                          return k == row * 5 % depth ? code_of(row) : zero;
                        });
  const Outcome outcome =
      multiply(device, ones.view(), codes.transposed(),
               {.config = way.config, .b_scales = {scales.transposed(), 32, 1}});
  for (std::int64_t row = 0; row < count; ++row) {
    const double wanted = value_of(row);
    const float found = outcome.d[row];
    ASSERT_TRUE(std::isnan(wanted) ? std::isnan(found) : found == wanted)
        << fmt::format("{} number {} is {}, not {}, against {} on {} with {}", name_of(type), row,
                       found, wanted, name_of(way.against), way.chip, to_string(outcome.config));
  }
}

void expect_every_code(const Way& way, DType type) {
  expect_values(
      way, type, is_4_bit(type) ? 16 : 256, {}, [](auto row) { return row; },
      [&](auto row) { return value_of_bits(type, row) - (type == DType::int4 ? 8 : 0); });
}

class EveryCode : public testing::TestWithParam<DType> {};
using WideEveryCode = EveryCode;
const auto code_types =
    testing::Values(DType::fp8_e4m3, DType::fp8_e5m2, DType::fp8_e4m3_fnuz, DType::fp8_e5m2_fnuz,
                    DType::int8, DType::int4, DType::fp4_e2m1);
std::string name_of_type(const testing::TestParamInfo<DType>& type) {
  return std::string(name_of(type.param));
}
INSTANTIATE_TEST_SUITE_P(Types, EveryCode, code_types, name_of_type);
INSTANTIATE_TEST_SUITE_P(Types, WideEveryCode, code_types, name_of_type);

TEST_P(EveryCode, IsDecodedInRegistersAndByACopy) {
  expect_every_code({"h100", DType::bf16}, GetParam());
  expect_every_code({"h100", DType::f16}, GetParam());
  expect_every_code({"h100", DType::bf16, "decode=copy,swap=1,tile=64x8x64"}, GetParam());
}

TEST_P(WideEveryCode, IsDecodedOnAmdAndMultipliedAsItIs) {
  const DType type = GetParam();
  expect_every_code({"mi300x", DType::bf16}, type);
  const bool fnuz = type == DType::fp8_e4m3_fnuz || type == DType::fp8_e5m2_fnuz;
  if (type != DType::int4)
    expect_every_code({fnuz ? "mi300x" : type == DType::fp4_e2m1 ? "mi355x" : "h100", type}, type);
}

TEST(EveryScale, IsItsPowerOfTwo) {
  for (const Way& way : {Way{"h100", DType::bf16}, Way{"h100", DType::bf16, "decode=copy"},
                         Way{"mi355x", DType::fp8_e4m3}}) {
    const RawMatrix scales(open_device(way.chip), {nullptr, DType::e8m0, 256, depth / 32}, false,
                           [](auto /*matrix*/, auto row, auto /*block*/) { return row; });
    expect_values(
        way, DType::fp4_e2m1, 256, scales,
        [](auto /*row*/) { return bits_of_value(DType::fp4_e2m1, -1); },
        [](auto row) { return -value_of_bits(DType::e8m0, row); });
  }
}

}  // namespace
}  // namespace gemmloom::tests
