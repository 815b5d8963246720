// Compiles kernels for real GPUs, which needs NVRTC but no card, and reads what ptxas says.
#include <random>
#include <set>

#include "kernel/clean_code.hpp"
#include "plan/sources.hpp"
#include "select/pipelines.hpp"
#include "support/products.hpp"
#include "support/quantized_fields.hpp"
#include "verify/sheet.hpp"

namespace gemmloom::tests {
namespace {

class MachineCode : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  }

  void add(const Chip& chip, const Fields& fields, const Config& config) {
    const Product product = make_product(fields, config);
    for (KernelSource& source : plan_sources(product.workload.problem, chip, config)) {
      if (seen_.insert(chip.name + source.text).second) {
        kernels_.push_back({chip, std::move(source), chip.name + " " + product.story});
      }
    }
  }
  void add_choice(const Chip& chip, const Fields& fields, std::string_view request = {}) {
    add(chip, fields, choose_config(tools::parse_workload(fields).problem, chip, request));
  }

  void expect_clean() {
    ASSERT_FALSE(kernels_.empty());
    const std::vector<Entry> kernels = sampled(kernels_);
    jit::parallel_for(kernels.size(), [&](std::size_t i) {
      SCOPED_TRACE(kernels[i].story);
      expect_clean_code(kernels[i].source, kernels[i].chip);
    });
  }

  const Chip h100 = find_chip("h100");

 private:
  struct Entry {
    Chip chip;
    KernelSource source;
    std::string story;
  };
  std::set<std::string> seen_;
  std::vector<Entry> kernels_;
};
using WideMachineCode = MachineCode;

Fields square(Fields fields = {}) { return with_shape(std::move(fields), 4096, 4096, 4096); }

TEST_F(MachineCode, TheSheetsKernelsAreClean) {
  for (const tools::SheetRow& row :
       tools::read_sheet(GEMMLOOM_SOURCE_DIR "/bench/dense.csv").rows) {
    add_choice(h100, row.fields);
  }
  expect_clean();
}

TEST_F(MachineCode, EachPipelineTypeAndChipIsClean) {
  for (const PipelineEntry& pipeline : pipelines) {
    add_choice(h100, square(), fmt::format("pipeline={}", pipeline.name));
  }
  add_choice(h100, square({{"dtype", "f16"}, {"layout", "crc"}, {"beta", "1"}}));
  add_choice(h100, square({{"out_dtype", "f32"}, {"layout", "rr"}}));
  for (const char* layout : {"rc", "rr", "cr", "cc"})
    add_choice(h100, square({{"dtype", "f32"}, {"precision", "tf32"}, {"layout", layout}}));
  for (const char* chip : {"h100", "a100", "rtx4090", "rtx5090"}) {
    for (const char* dtype : {"f16", "f32", "f64"})
      add_choice(find_chip(chip), square({{"dtype", dtype}}));
  }
  expect_clean();
}

TEST_F(MachineCode, GroupedAndGatheredKernelsAreClean) {
  add_choice(h100, square({{"experts", "8"}}));
  add_choice(h100, square({{"experts", "8"}, {"gather", "512"}, {"gate", "halves"}}));
  add_choice(h100, square({{"experts", "512"}, {"gather", "512"}, {"b_dtype", "mxfp4"}}));
  add_choice(h100, square({{"experts", "8"}, {"grouping", "depth"}, {"layout", "cr"}}));
  const Fields along_tokens = with(block_fp8, {{"b_block", "1x128"}});
  add_choice(h100, square(along_tokens));
  add_choice(h100, square(with(along_tokens, {{"experts", "8"}, {"grouping", "depth"}})));
  expect_clean();
}

TEST_F(MachineCode, TrainingsKernelsAreClean) {
  const Fields routed{{"experts", "8"}, {"gather", "512"}};
  for (const Fields& format : {Fields{}, block_fp8}) {
    for (const Fields& epilogue : {kept_gate, gate_gradient}) {
      for (const Fields& rows : {Fields{}, routed}) {
        for (const int k : {1024, 8192})
          add_choice(h100, with_shape(with(with(format, epilogue), rows), 8192, 8192, k));
      }
    }
  }
  add_choice(h100, square(with(routed, {{"grouping", "depth"}, {"layout", "cr"}})));
  add_choice(h100, square({{"scattered_rows", "64/2/64/256"}}));
  expect_clean();
  for (const detail::SquaresSpec& spec : {detail::SquaresSpec{.along = true, .down = true},
                                          {.along = true, .one_scale = true},
                                          {.down = true},
                                          {.input = Type::f32, .down = true, .one_scale = true}})
    expect_clean_code(squares_source(h100.target, spec), h100);
}

TEST_F(MachineCode, WideningToFp8IsClean) {
  for (const Fields& weights :
       {Fields{{"b_dtype", "int4"}, {"b_block", "1x128"}}, {{"b_dtype", "mxfp4"}}}) {
    for (const int m : {16, 256, 4096})
      add_choice(h100, with_shape(with(weights, {{"dtype", "fp8_e4m3"}, {"a_block", "1xall"}}), m,
                                  8192, 8192));
  }
  expect_clean();
}

// The emulator's reads end at once, so it cannot show this.
TEST_F(MachineCode, WavesThatMultiplyAloneFenceTheirReadsBeforeTheyRelease) {
  const Problem problem = tools::parse_workload(with_shape(int4_weights, 1, 8192, 28672)).problem;
  const Config config =
      choose_config(problem, h100, "pipeline=specialized,mma=16x8x16,cluster=1x1");
  const auto sass = check::disassemble(jit::compile_for_gpu(gemm_source(config.spec), h100));
  if (!sass) GTEST_SKIP() << "no nvdisasm";
  const std::size_t release = sass->find("SYNCS.ARRIVE", sass->find("HMMA"));
  const std::size_t fence = sass->rfind("FENCE.VIEW.ASYNC", release);
  ASSERT_NE(fence, std::string::npos);
  EXPECT_GT(fence, sass->rfind(" LDS", release));
}

TEST_F(MachineCode, FusedEpiloguesAreClean) {
  for (const char* activation : {"relu", "gelu", "gelu_tanh", "silu"}) {
    add_choice(h100, square({{"bias", "1"}, {"activation", activation}}));
  }
  const Fields all = {{"beta", "1"}, {"bias", "1"}, {"activation", "gelu"}, {"residual", "1"}};
  for (const int m : {16, 512, 4096}) add_choice(h100, with_shape(all, m, 6144, 4096));
  const Fields masked{{"expression", "keep && column <= row ? erf(acc) : rsqrt(pow(acc, 1.5))"},
                      {"tensors", "keep:1xN:bool"},
                      {"bias", "1"},
                      {"bias_dtype", "f32"}};
  for (const int m : {16, 4096}) add_choice(h100, with_shape(masked, m, 6144, 4096));
  expect_clean();
}

TEST_F(WideMachineCode, TheQuantizedSheetsKernelsAreClean) {
  for (const tools::SheetRow& row :
       tools::read_sheet(GEMMLOOM_SOURCE_DIR "/bench/quantized.csv").rows) {
    for (const Fields& format : {block_fp8, row_fp8, row_int8, with(int4_weights, preshuffled),
                                 mxfp4_weights, with(nvfp4_weights, preshuffled)}) {
      add_choice(h100, with(row.fields, format));
    }
  }
  for (const char* chip : {"h100", "a100", "rtx4090"}) {
    for (const Fields& format : {block_fp8, with(int4_weights, swiglu)})
      add_choice(find_chip(chip), square(format));
  }
  expect_clean();
}

TEST_F(WideMachineCode, DrawnCandidatesAreClean) {
  std::mt19937 random(1);
  const std::vector<Fields> variants = {{},
                                        {},
                                        {{"layout", "cr"}, {"dtype", "f16"}},
                                        {{"beta", "1"}},
                                        {{"out_dtype", "f32"}, {"layout", "rrc"}},
                                        {{"dtype", "f32"}},
                                        {{"dtype", "f32"}, {"precision", "tf32"}},
                                        {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "rr"}},
                                        {{"dtype", "f64"}}};
  for (std::size_t draw = 0; draw < 160; ++draw) {
    const auto extent = [&] {
      return static_cast<std::int64_t>(8 * (1 + random() % 600) + draw % 7 / 6);
    };
    const std::int64_t m = extent();
    const Fields fields = with_shape(variants[draw % variants.size()], m, extent(), 4096);
    const std::string_view pipeline =
        pipelines[draw % 3 == 0 ? random() % std::size(pipelines) : 0].name;
    const std::string request =
        pipeline == "specialized" ? "" : fmt::format("pipeline={}", pipeline);
    const std::vector<Candidate> ranked =
        rank_configs(tools::parse_workload(fields).problem, h100, request);
    add(h100, fields, ranked[random() % std::min<std::size_t>(ranked.size(), 20)].config);
  }
  expect_clean();
}

}  // namespace
}  // namespace gemmloom::tests
