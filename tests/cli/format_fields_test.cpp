// Quantised and fused products as flags, as sheets, and through each command.
#include <fmt/core.h>

#include "cli/command_line.hpp"
#include "cli/describe.hpp"
#include "problem/sheet.hpp"
#include "support/environment.hpp"
#include "verify/sheet.hpp"

namespace gemmloom::tools {
namespace {

using testing::HasSubstr;

using FormatFields = CommandLine;

Problem problem_of(const std::string& line) {
  return workload_of("m=5 n=200 k=301 " + line).problem;
}

TEST_F(FormatFields, HaveTheirDefaults) {
  const Problem int4 = problem_of("dtype=f16 b_dtype=int4 b_block=1x128 zero_points=1");
  EXPECT_EQ(summary_of(int4), "5x200x301 f16 x int4/1x128, zero points");
  EXPECT_EQ(int4.b, (Layout{1, 302}));
  const Layout by_rows{3, 1, 0, false};
  EXPECT_EQ(int4.b_scales,
            (ScaleGrid{200, 3, DType::f16, 1, 128, 0, 0, true, false, by_rows, by_rows}));

  const Problem fp8 =
      problem_of("dtype=fp8_e4m3 a_block=1x128 b_block=128xALL b_block_offset=64x0 scale_order=cr");
  EXPECT_EQ(fp8.output, DType::bf16);
  EXPECT_EQ(fp8.a_scales.dtype, DType::f32);
  EXPECT_EQ(fp8.a_scales.values, (Layout{1, 5, 0, false}));
  EXPECT_EQ(fp8.b_scales.rows, 3);

  EXPECT_EQ(problem_of("dtype=mxfp4 out_dtype=mxfp8"),
            problem_of("dtype=fp4_e2m1 out_dtype=fp8_e4m3 a_block=1x32 b_block=1x32 d_block=1x32 "
                       "scale_dtype=e8m0 scale_rule=ocp"));
}

TEST_F(FormatFields, BadOnesGetOneMessage) {
  for (const auto& [flags, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--b-dtype int3", "mxfp4"},
           {"--b-dtype int4 --b-block 128", "b_block must be rows x K"},
           {"--b-dtype int4 --b-block 0x128", "not '0x128'"},
           {"--b-dtype int4 --b-block 1x99999999999999999999", "b_block must be"},
           {"--b-dtype int4 --b-block 1x8 --b-block-offset 0x8", "from 0 to 7"},
           {"--b-dtype int4 --layout rr", "4-bit codes need 1 along K"},
           {"--b-dtype int4 --zero-points", "give b_block"},
           {"--b-dtype int4 --group-index", "give b_block"},
           {"--dtype mxfp8 --zero-points", "only int8 and int4"},
           {"--dtype mxfp8 --scale-order k", "scale_order must be"},
           {"--a-block 1x128", "only codes"},
           {"--gate halves -n 7", "must be even"},
           {"--expression acc*t --tensors t", "NAME:SHAPE"},
           {"--expression acc*t --tensors t:Nx1", "shape must be one of"}}) {
    expect_refusal("configs " + flags, cause);
  }
}

TEST_F(FormatFields, AreRecordedAndReadBack) {
  const tests::ScopedVariable file("GEMMLOOM_RECORD", path_of("r.csv"));
  std::vector<Problem> problems;
  for (const char* line :
       {"", "dtype=fp8_e4m3 b_dtype=fp8_e5m2 a_block=1xall b_block=allxall precision=fast_sums",
        "dtype=int8 a_block=2x64 a_block_offset=1x3 a_zero_points=1 a_zero_point_row_stride=9 "
        "b_block=7x32 b_scale_dtype=f16 scale_order=cr batch=3 broadcast=b",
        "b_dtype=int4 b_block=1x32 group_index=1 zero_points=1 preshuffled=1 gate=interleaved "
        "batch=2 broadcast=b",
        "dtype=mxfp4 out_dtype=mxfp8 scale_rule=ocp scale_order=c bias=1",
        "expression=acc*Gain*s*r*m tensors=Gain:1xN,s:1x1:f16,r:Mx1,m:MxN:bf16:1/8/0"}) {
    problems.push_back(problem_of(line));
  }
  for (const char* expression : {"-acc", " max(acc,\n\t-1) ", "acc < 0 || acc > 1"}) {
    problems.push_back(problem_of(""));
    problems.back().expression = expression;
  }
  for (const Problem& problem : problems) record_product(problem);
  EXPECT_THAT(read("r.csv"), HasSubstr(",'-acc,"));

  const Sheet sheet = read_sheet(path_of("r.csv"));
  EXPECT_THAT(sheet.ignored_columns, testing::IsEmpty());
  ASSERT_EQ(sheet.rows.size(), problems.size());
  for (std::size_t i = 0; i < problems.size(); ++i) {
    EXPECT_TRUE(sheet.rows[i].workload.problem == problems[i]) << i;
    const Problem taller =
        workload_at(for_any_height(sheet.rows[i].fields, problems[i], 99), 99).problem;
    EXPECT_EQ(arithmetic_name(taller), arithmetic_name(problems[i]));
    EXPECT_EQ(taller.a.row_stride, problems[i].a.row_stride);
    EXPECT_TRUE(taller.b_scales == problems[i].b_scales) << i;
  }
}

TEST_F(FormatFields, ResultsHaveOnlyThoseInUseAndAreASheet) {
  write("s.csv", "b_dtype,b_block,zero_points\nint4,1x32,1\nmxfp4\n");
  const nlohmann::json results =
      document("bench s.csv -m 9 -n 24 -k 70 --emulate --against pipeline=memory -o out.csv")
          .at("results");
  EXPECT_EQ(results.at(0).at("verified"), true);
  EXPECT_EQ(results.at(1).at("peer_verified"), true);
  EXPECT_FALSE(results.at(0).contains("gate"));
  EXPECT_TRUE(read_sheet(path_of("out.csv")).rows.at(1).workload.problem ==
              workload_of("m=9 n=24 k=70 b_dtype=mxfp4").problem);
  EXPECT_EQ(document("precompile s.csv -m 9 -n 24 -k 70 --emulate").at("compiled"), 0);
}

TEST_F(FormatFields, CheckShrinksScalesAndPairsOfCodes) {
  for (const char* flags :
       {"--chip a100 --dtype fp8_e4m3 --a-block 1x128 --b-block 128x128 --b-block-offset 64x0 "
        "--scale-order cr",
        "--b-dtype int4 --b-block 1x128 --zero-points --group-index",
        "--chip a100 --b-dtype int4 --b-block 1x128 --preshuffled --gate halves --out-dtype mxfp8 "
        "--expression gate*up*t --tensors t:MxN"}) {
    EXPECT_EQ(document(fmt::format("check -m 16 -n 64 -k 512 {}", flags)).at("clean"), true);
  }
}

}  // namespace
}  // namespace gemmloom::tools
