// GPUs that the table has no row for.
#include <gmock/gmock.h>

#include "backend/gpu.hpp"
#include "select/tuning.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

TEST(Chips, OneWithNoRowIsNamedAfterItsArchitecture) {
  EXPECT_EQ(closest_chip("NVIDIA B200", 100).name, "sm_100");
  EXPECT_FALSE(closest_chip("NVIDIA B200", 100).has_own_row);
  EXPECT_EQ(closest_chip("NVIDIA L40S", 89).name, "sm_89");
  EXPECT_EQ(closest_chip("NVIDIA RTX A1000", 86).name, "sm_86");
  EXPECT_EQ(closest_chip("NVIDIA H20", 90).name, "sm_90");
  EXPECT_EQ(closest_chip("Not made yet", 130).name, "sm_130");
  EXPECT_EQ(closest_amd_chip("AMD Instinct MI325X", "gfx942").name, "gfx942");
  EXPECT_EQ(closest_chip("NVIDIA GeForce RTX 5090", 120).name, "rtx5090");
  EXPECT_EQ(closest_chip("NVIDIA H200", 90).name, "h200");
  EXPECT_TRUE(closest_chip("NVIDIA H100 80GB HBM3", 90).has_own_row);
}

TEST(Chips, EachArchitectureCanBeNamedAndCompiledFor) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  for (const int capability : {80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
    const Chip named = find_chip(fmt::format("sm_{}", capability));
    EXPECT_FALSE(jit::compile_for_gpu(occupancy_probe(named), named).image.empty());
    const Chip met = closest_chip("Some card", capability);
    EXPECT_TRUE(jit::compile_for_gpu(occupancy_probe(met), met).from_cache) << capability;
  }
}

TEST(Chips, OneWithNoRowTakesOnlyWhatWasTunedOnIt) {
  const Tuning tuning(R"({"format_version": 1, "entries": [
    {"chip": "rtx5090", "product": {"m": 1, "n": 8, "k": 8, "dtype": "bf16"}, "config": "swap=0", "device": "NVIDIA GeForce RTX 5090"},
    {"chip": "rtx5090", "product": {"m": 2, "n": 8, "k": 8, "dtype": "bf16"}, "config": "swap=1", "device": "NVIDIA B200"}]})",
                      "t.json");
  const auto find = [&](int m) {
    return tuning.find(closest_chip("NVIDIA B200", 100),
                       tools::parse_workload(with_shape({}, m, 8, 8)).problem, 0);
  };
  EXPECT_EQ(find(1), std::nullopt);
  EXPECT_EQ(find(2), "swap=1");
}

TEST(TuningFile, HasALimitOnItsDepth) {
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_THAT([&] { Tuning(R"({"cut_offs": )" + deep + R"(, "format_version": 1})", "t.json"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("nests more than 32 deep")));
  EXPECT_NO_THROW(Tuning(R"({"format_version": 1, "note": "\" )" + deep + "\"}", "t.json"));
}

}  // namespace
}  // namespace gemmloom::tests
