// The narrow matrix instructions as kernels call them, against plain products.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "backend/emulator/amd_layouts.hpp"
#include "backend/emulator/elements.hpp"
#include "backend/emulator/narrow_kernels.hpp"
#include "backend/emulator/small_integers.hpp"
#include "check/amd/code.hpp"
#include "check/checker.hpp"
#include "check/sass.hpp"
#include "jit/compile.hpp"
#include "support/amd_tools.hpp"
#include "support/hand_kernel.hpp"

namespace gemmloom::test {
namespace {

using detail::Type;
using detail::u8;
using emulator::code_values;
using enum Type;

TEST(Codes, HaveTheValuesOfTheirSpecifications) {
  struct Format {
    Type type;
    float least;
    int one, greatest_code;
    float greatest;
    int nans;
  };
  for (const Format& format : {Format{e4m3, 0x1p-9F, 0x38, 0x7e, 448, 2},
                               {e5m2, 0x1p-16F, 0x3c, 0x7b, 57344, 6},
                               {e4m3_fnuz, 0x1p-10F, 0x40, 0x7f, 240, 1},
                               {e5m2_fnuz, 0x1p-17F, 0x40, 0x7f, 57344, 1}}) {
    const emulator::CodeValues& values = code_values(format.type);
    EXPECT_EQ(values[1], format.least);
    EXPECT_EQ(values[format.one], 1);
    EXPECT_EQ(values[format.greatest_code], format.greatest);
    EXPECT_EQ(std::ranges::count_if(values, [](float v) { return std::isnan(v); }), format.nans);
    EXPECT_EQ(std::isnan(values[0x80]), is_fnuz(format.type));
    for (int code = 1; code <= format.greatest_code; ++code) {
      EXPECT_GT(values[code], values[code - 1]);
      EXPECT_EQ(values[code | 0x80], -values[code]);
    }
  }
  for (int code = 0; code <= 0x7c; ++code) {  // e5m2 is the top half of an f16
    const auto half = static_cast<u16>(code << 8);
    EXPECT_EQ(code_values(e5m2)[code], emulator::element<f16>(&half, 0));
  }
  EXPECT_THAT(std::span(code_values(e2m1)).first(16),
              testing::ElementsAre(0, .5, 1, 1.5, 2, 3, 4, 6, 0, -.5, -1, -1.5, -2, -3, -4, -6));
  EXPECT_EQ(code_values(int8)[0x80], -128);
}

std::string text_of(Type type) { return fmt::format("Type{{{}}}", static_cast<int>(type)); }

/// One call in a narrow_kernel, and the product that it must give.
struct Case {
  std::string call;
  Type a, b;
  int m, n, k;
  bool scaled = false, b_transposed = false;
};

std::vector<Case> cases_of(const std::string& family) {
  std::vector<Case> cases;
  const std::vector<std::pair<Type, Type>> mixes{
      {int8, int8}, {e4m3, e4m3}, {e4m3, e5m2}, {e5m2, e4m3}, {e5m2, e5m2}};
  for (const auto& [a, b] : mixes) {
    const std::string types = text_of(a) + ", " + text_of(b);
    if (family == "rtx4090" || (family == "a100" && a == int8)) {
      cases.push_back({fmt::format("mma<{}>", types), a, b, 16, 16, 64});
    }
    const int n = a == int8 ? 48 : 40;
    if (family == "h100")
      cases.push_back({fmt::format("wgmma<{}, {}>", types, n), a, b, 64, n, 128});
  }
  if (family == "h100") {
    cases.push_back({"held<Type::bf16, 24, Major::k>", bf16, bf16, 64, 24, 64});
    cases.push_back({"held<Type::f16, 64, Major::mn>", f16, f16, 64, 64, 64, false, true});
  }
  for (const emulator::WaveMultiply& form : emulator::amd_instructions) {
    if (!is_code(form.input) || form.target != find_chip(family).target) continue;
    const bool scaled = emulator::is_scaled(form);
    const std::string types = text_of(form.input) + ", " + text_of(form.b_input);
    for (const bool transposed : {false, true}) {
      cases.push_back(
          {scaled ? fmt::format("scaled<{}, {}, {}>", types, form.rows, transposed)
                  : fmt::format("mfma<{}, {}, {}, {}>", types, form.rows, form.k, transposed),
           form.input, form.b_input, form.rows, form.rows, scaled ? form.k : 1024 / form.rows,
           scaled});
    }
  }
  return cases;
}

KernelSource source_of(const Chip& chip, const std::vector<Case>& cases) {
  std::string calls;
  for (std::size_t i = 0; i < cases.size(); ++i)
    calls += fmt::format("{}(p, {});\n", cases[i].call, i);
  const bool grouped = !cases.empty() && cases.front().m == 64;
  return narrow_kernel(name_of(chip.target), grouped ? 128 : wave_size(chip.target), calls);
}

/// The rows of one side, for every case.
struct Operand {
  explicit Operand(std::size_t cases)
      : bytes(cases * narrow_rows * narrow_row_bytes), scales(bytes.size()) {}

  /// Draws an element so coarse that every sum is exact, and gives its value.
  float draw(std::mt19937& random, Type type, int row, int k) {
    u8* at = &bytes.at(row * narrow_row_bytes + k * detail::bits_of(type) / 8);
    if (!is_code(type)) {
      const auto value = static_cast<float>(random() % 17) - 8;
      const u32 bits = bits_of(type, value);
      std::memcpy(at, &bits, 2);
      return value;
    }
    for (;;) {
      const u32 code = random() % (1U << detail::bits_of(type));
      const float value = code_values(type)[code];
      if (type != int8 && !(std::abs(value) <= 8 && std::fmod(value, .5F) == 0)) continue;
      *at |= code << (k % elements_per_unit(type) * 4);
      return value;
    }
  }

  std::vector<u8> bytes, scales;
};

/// Runs the kernel under the race checker.
void run(const Chip& chip, const KernelSource& source, const Operand& a, const Operand& b,
         std::vector<float>& d) {
  const struct {
    Global a, b, a_scales, b_scales, d;
    int steps;
  } params{global_of(a.bytes),  global_of(b.bytes), global_of(a.scales),
           global_of(b.scales), global_of(d),       4};
  const std::array regions{region_of(a.bytes, false), region_of(b.bytes, false),
                           region_of(a.scales, false), region_of(b.scales, false),
                           region_of(d, true)};
  check::Findings findings(false);
  check::Tally tally;
  const auto checker = check::make_checker(findings, tally);
  emulator::make_device(chip, {.observer = checker.get()})
      ->load(source)
      ->launch({1, 1, std::as_bytes(std::span(&params, 1)), regions});
  for (const emulator::Finding& finding : findings.all()) ADD_FAILURE() << to_string(finding);
}

const std::vector<Case> byte_cases{{"bytes<1>", int8, int8, 0, 0, 1},
                                   {"bytes<2>", int8, int8, 0, 0, 2},
                                   {"bytes<4>", int8, int8, 0, 0, 4},
                                   {"bytes<8>", int8, int8, 0, 0, 8}};

class NarrowKernel : public testing::TestWithParam<const char*> {
 protected:
  const Chip chip = find_chip(GetParam());
  const std::vector<Case> cases = cases_of(GetParam());
};

TEST_P(NarrowKernel, GivesPlainProducts) {
  std::mt19937 random(6);
  Operand a(cases.size()), b(cases.size());
  std::vector<float> d(cases.size() * narrow_rows * narrow_rows), expected(d.size());
  for (int index = 0; index < std::ssize(cases); ++index) {
    const Case& test = cases[index];
    const auto draw = [&](Operand& side, Type type, bool transposed) {
      std::vector<std::vector<float>> values(narrow_rows, std::vector<float>(test.k));
      const int first = index * narrow_rows;
      for (int row = 0; row < narrow_rows; ++row) {
        for (int k = 0; k < test.k; ++k) {
          u8& scale = side.scales[(first + row) * narrow_row_bytes + k / 32];
          if (k % 32 == 0) scale = test.scaled ? 126 + random() % 4 : 127;
          values[row][k] = std::ldexp(transposed ? side.draw(random, type, first + k, row)
                                                 : side.draw(random, type, first + row, k),
                                      scale - 127);
        }
      }
      return values;
    };
    const auto left = draw(a, test.a, false);
    const auto right = draw(b, test.b, test.b_transposed);
    for (int row = 0; row < test.m; ++row) {
      for (int column = 0; column < test.n; ++column) {
        const float sum =
            std::inner_product(left[row].begin(), left[row].end(), right[column].begin(), 0.0F);
        expected[(index * narrow_rows + row) * narrow_rows + column] =
            test.a == int8 ? std::bit_cast<float>(static_cast<int>(sum)) : sum;
      }
    }
  }
  run(chip, source_of(chip, cases), a, b, d);
  ASSERT_FALSE(cases.empty());
  constexpr std::size_t square = std::size_t{narrow_rows} * narrow_rows;
  for (std::size_t i = 0; i < d.size(); ++i) {
    ASSERT_EQ(std::bit_cast<int>(d[i]), std::bit_cast<int>(expected[i]))
        << cases[i / square].call << " at " << i % square;
  }
}

TEST_P(NarrowKernel, MovesSingleBytes) {
  Operand a(1);
  std::iota(a.bytes.begin(), a.bytes.end(), 1);
  std::vector<float> d(512);
  run(chip, source_of(chip, byte_cases), a, a, d);
  for (std::size_t index = 0; index < byte_cases.size(); ++index) {
    const int count = byte_cases[index].k;
    for (int i = 0; i < count * wave_size(chip.target); ++i) {
      ASSERT_EQ(reinterpret_cast<const u8*>(d.data())[index * 512 + i],
                i / count % 2 == 0 ? a.bytes[i] : 0)
          << count << " bytes, at " << i;
    }
  }
}

/// The audit must be able to read the code of `cases` and `byte_cases`.
void expect_readable(const Binary& binary, detail::Target target) {
  using check::amd::Kind;
  const check::amd::Code code =
      check::amd::parse(check::amd::open_code_object(binary).listing, target);
  std::map<Kind, int> counts, lds_bytes;
  for (const check::amd::Instruction& instruction : code.instructions) {
    ++counts[instruction.kind];
    lds_bytes[instruction.kind] += instruction.lds_bytes;
  }
  int multiplies = 0;
  for (const emulator::WaveMultiply& form : emulator::amd_instructions) {
    // Each has two cases, in which a fragment of 16 bytes may feed two instructions.
    if (is_code(form.input) && form.target == target)
      multiplies += form.rows * form.k == 512 ? 4 : 2;
  }
  EXPECT_EQ(counts[Kind::matrix], multiplies);
  EXPECT_EQ(counts[Kind::opaque], 0);
  EXPECT_EQ(lds_bytes[Kind::lds_read], 1 + 2 + 4 + 8);
  EXPECT_EQ(lds_bytes[Kind::lds_write], 1 + 2 + 4 + 8);
  EXPECT_THAT(check::amd::find_unawaited(code).uses, testing::IsEmpty());
}

TEST_P(NarrowKernel, CompilesForTheGpu) {
  if (is_amd(chip.target)) {
    GEMMLOOM_NEEDS_AMD_TOOLS();
  } else if (!jit::nvrtc_available()) {
    GTEST_SKIP() << "no NVRTC";
  }
  std::vector<Case> all = cases;
  all.insert(all.end(), byte_cases.begin(), byte_cases.end());
  const Binary binary = jit::compile_for_gpu(source_of(chip, all), chip);
  if (is_amd(chip.target)) {
    expect_readable(binary, chip.target);
  } else {
    EXPECT_FALSE(check::read_ptxas_report(binary.log).serialized_wgmma) << binary.log;
  }
}

INSTANTIATE_TEST_SUITE_P(Chips, NarrowKernel,
                         testing::Values("a100", "rtx4090", "h100", "mi300x", "mi355x"),
                         [](const auto& info) { return std::string(info.param); });

/// Every sum of 128 products of `code` with itself, with these scales in each lane.
void expect_scaled(u8 code, u8 a_scale, u8 b_scale, const testing::Matcher<float>& sum) {
  waves_on(detail::Target::gfx950).run([&](const Hand& h) {
    std::array<u8, 32> codes{};
    codes.fill(code);
    std::array<float, 4> d{};
    h->wave_multiply({detail::Target::gfx950, e4m3, 16, 128, e4m3, a_scale, b_scale}, &d, &codes,
                     &codes, here());
    EXPECT_THAT(d, testing::Each(sum)) << +a_scale << " and " << +b_scale;
  });
}

TEST(ScaledMfma, TakesExtremeScales) {
  constexpr u8 one = 0x38;
  expect_scaled(one, 254, 0, 128.0F);
  expect_scaled(one, 0, 127, 0x1p-120F);
  expect_scaled(one, 0, 0, 0.0F);
  expect_scaled(one, 254, 254, INFINITY);
  expect_scaled(0, 254, 254, 0.0F);
  expect_scaled(0, 255, 127, testing::IsNan());
  expect_scaled(one, 0, 255, testing::IsNan());
}

TEST(NarrowInstructions, AreRefusedWhereTheHardwareHasNone) {
  std::array<float, 32> d{};
  const auto group = [&](const std::string& text, const detail::hooks::GroupMultiply& instruction) {
    expect_fault({128}, text,
                 [&](const Hand& h) { h->group_multiply(d.data(), instruction, here()); });
  };
  group("not 40", {int8, 40, 0, 0, false, false, true});
  group("not K-major", {e4m3, 8, 0, 0, false, true, true});
  group("a mix of e4m3 and e5m2", {int8, 8, 0, 0, false, false, true, e4m3});
  group("a mix of e4m3 and e5m2", {e4m3_fnuz, 8, 0, 0, false, false, true});
  expect_fault(waves_on(detail::Target::sm_80), "sm_80 has no mma.sync",
               [&](const Hand& h) { h->multiply(e4m3, e4m3, &d, &d, &d, here()); });
  expect_fault({}, "mask below 32", [](const Hand& h) { h->wave_exchange(0, 32, here()); });
}

TEST(HeldA, IsLeftAloneFromTheFenceToTheWait) {
  const auto touching_after = [](int step) {
    return [step](const Hand& h) {
      std::array<u32, 4> a{};
      std::array<float, 8> d{};
      const auto touch = [&](int now) {
        if (now == step) h->touch_registers(&a[3], 4, here());
      };
      touch(0);
      h->group_fence(here());
      touch(1);
      for (float* sums : {&d[0], &d[4]}) {
        h->group_multiply(
            sums,
            {f16, 8, 0, descriptor(h.shared, 0, 1024, 128), false, false, true, f16, a.data()},
            here());
      }
      h->group_commit(here());
      touch(2);
      h->group_wait(0, here());
      touch(3);
    };
  };
  HandLaunch{128}.run(touching_after(0));
  expect_fault({128}, "no group_fence lies between a use of A's", touching_after(1));
  expect_fault({128}, "registers of A are touched", touching_after(2));
  HandLaunch{128}.run(touching_after(3));
}

TEST(SingleBytes, RaceOnlyWithThemselves) {
  for (const int lanes_per_byte : {1, 2}) {
    check::Findings findings(false);
    check::Tally tally;
    const auto checker = check::make_checker(findings, tally);
    HandLaunch{.threads = 64, .settings = {.observer = checker.get()}}.run([&](const Hand& h) {
      h.store(h.shared + h.thread / lanes_per_byte, u8{1});
      EXPECT_EQ(h.load<u8>(h.shared + h.thread / lanes_per_byte), 1);
    });
    EXPECT_EQ(findings.all().empty(), lanes_per_byte == 1);
  }
}

}  // namespace
}  // namespace gemmloom::test
