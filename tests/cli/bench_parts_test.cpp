// Sheets, schedules, the form given to BLAS, summaries and the results file.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "cli/describe.hpp"
#include "measure/blas.hpp"
#include "measure/results.hpp"
#include "support/files.hpp"

namespace gemmloom::tools {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Sheet sheet_of(const std::string& text, const Fields& defaults = {}) {
  TemporaryFolder folder;
  return read_sheet(folder.add("s.csv", text), defaults);
}

TEST(Sheet, ReadsFilesAsPeopleSaveThem) {
  for (const char* text : {
           "name,m,n,k,dtype\nx,1,2,3,f16\n",
           "\xEF\xBB\xBFname,m,n,k,dtype\r\nx,1,2,3,f16",
           "name;m;n;k;dtype\rx;1;2;3;f16\r",
           "name\tm\tn\tk\tdtype\nx\t1\t2\t3\tf16\n",
           "M, N and K of a model\n\n Name , M , N , K , DType ,\n,,,\n\"x\", 1 ,\"2\",3,F16,\n\n",
           ",k,n,m,dtype,name,notes\n0,3,2,1,f16,x,\"two\nlines, quoted\"\n",
       }) {
    const Sheet sheet = sheet_of(text);
    ASSERT_EQ(sheet.rows.size(), 1) << text;
    EXPECT_EQ(sheet.rows[0].name, "x");
    EXPECT_EQ(sheet.rows[0].workload.problem, workload_of("m=1 n=2 k=3 dtype=f16").problem) << text;
  }
}

TEST(Sheet, TakesFlagsAsDefaultsAndNamesIgnoredColumns) {
  const Sheet sheet =
      sheet_of("n,k,out-dtype,colour\n2,3,f32,red\n4,5\n", fields_of("m=7 out_dtype=f16"));
  EXPECT_EQ(sheet.rows.at(0).workload.problem, workload_of("m=7 n=2 k=3 out_dtype=f32").problem);
  EXPECT_EQ(sheet.rows.at(1).workload.problem, workload_of("m=7 n=4 k=5 out_dtype=f16").problem);
  EXPECT_THAT(sheet.ignored_columns, ElementsAre("colour"));
}

TEST(Sheet, SkipsCommentsAndTotals) {
  const Sheet sheet =
      sheet_of("name,m,n,k\n#1,1,2,3\n# old,7,7,7\n#8,8\n Total: ,1,2,3\n", fields_of("n=2 k=3"));
  ASSERT_EQ(sheet.rows.size(), 2);
  EXPECT_EQ(sheet.rows[0].name, "#1");
  EXPECT_THAT(sheet.skipped_rows, ElementsAre(testing::EndsWith(":3"), testing::EndsWith(":5")));
  EXPECT_EQ(sheet_of("m,n,k\n1,2,3\n# 4,5,6\nTOTAL,7,9\n").rows.size(), 1);
}

TEST(Sheet, KeepsAQuoteInsideALabel) {
  const Sheet sheet = sheet_of("name,m,n,k\n24\" tile,1,2,3\nplain,4,5,6\n32\" tile,7,8,9\n");
  ASSERT_EQ(sheet.rows.size(), 3);
  EXPECT_EQ(sheet.rows[2].name, "32\" tile");
  EXPECT_EQ(sheet.rows[2].workload.problem.m, 7);
}

TEST(Sheet, TakesFrameworksNamesForTypesAndDecimalCommas) {
  const Sheet sheet = sheet_of("m;n;k;dtype;out_dtype;alpha\n1;2;3;FP16;torch.float32;0,5\n");
  EXPECT_EQ(sheet.rows.at(0).workload.problem,
            workload_of("m=1 n=2 k=3 dtype=f16 out_dtype=f32").problem);
  EXPECT_EQ(sheet.rows.at(0).workload.alpha, 0.5);
  EXPECT_EQ(sheet_of("format_version;m;n;k;alpha\n1;1;2;3;1,125\n").rows.at(0).workload.alpha,
            1.125);
}

TEST(Sheet, NamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no line names the columns"},
      {"m,n,k\n", "no rows"},
      {"m,n,k,M\n1,2,3,4\n", "s.csv:1: there are two columns named m"},
      {"m,n,k\r\n\r\n1,2\r\n", "s.csv:3: k is missing"},
      {"m,n,k\n1,4,096,3\n", "s.csv:2: the row has 4 cells"},
      {"m;n;k\n1;4.096;3\n", "s.csv:2: n must be a whole number"},
      {"m;n;k;alpha\n1;2;3;1,500\n", "s.csv:2: alpha must be a finite number"},
      {"m,n,k,dtpye\n1,2,3,float16\n", "s.csv:2: the column 'dtpye' holds the type float16"},
      {"m,n,k\n1,2,3\n\nname,m,n,k\nx,4,5,6\n",
       "s.csv:2: this looks like a row, but lies above the header on line 4"},
      {"m\n1\nm;n;k\n4;5;6\n", "s.csv:2: this looks like a row"},
      {"1,2,3\nm,n,k\n4,5,6\n", "s.csv:1: this looks like a row"},
      {"name,m,n,k\n\"big,1,2,3\n\"small,4,5,6\n", "s.csv:2: a quoted cell runs over"},
      {"transA,transB,batch_count,m,n,k,a_type,activation_type\nT,N,8,1,2,3,f32_r,relu\n",
       "s.csv:1: the column transa is another tool's"},
      {"name,m,n,k\n\"a\nb\",1,2,3\n\"c,1,2,3\n", "s.csv:4: a quote is never closed"},
      {std::string("m\0,\0n\0", 6), "UTF-8"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&text = text] { sheet_of(text); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(Sheet, ReadsTheDenseBenchmark) {
  EXPECT_EQ(read_sheet(GEMMLOOM_SOURCE_DIR "/bench/dense.csv").rows.size(), 86);
}

TEST(Sheet, ReadsTheOtherBenchmarks) {
  const auto first = [](const std::string& name) {
    return read_sheet(GEMMLOOM_SOURCE_DIR "/bench/" + name).rows.at(0);
  };
  EXPECT_EQ(first("grouped.csv").multiply_adds(), 128.0 * 28672 * 4096);
  EXPECT_EQ(first("conv.csv").multiply_adds(), 64.0 * 56 * 56 * 64 * 64 * 9);
  EXPECT_EQ(first("einsum.csv").multiply_adds(), 8.0 * 32 * 1024 * 1024 * 128);
}

TEST(Fields, GiveStrides) {
  const Problem problem =
      workload_of("m=2 n=3 k=4 batch=5 layout=crc lda=8 broadcast=b d_offset=1").problem;
  EXPECT_EQ(problem.a, (Layout{1, 8, 32, true}));
  EXPECT_EQ(problem.b, (Layout{3, 1, 0, true}));
  EXPECT_EQ(problem.d, (Layout{1, 2, 6, false}));
}

TEST(Fields, GiveGroupsTheirSizes) {
  const auto sizes = [](const std::string& line) {
    return workload_of("m=100 n=8 k=10 " + line).group_sizes;
  };
  EXPECT_THAT(sizes("experts=3"), ElementsAre(33, 34, 33));
  EXPECT_THAT(sizes("experts=2 grouping=depth"), ElementsAre(5, 5));
  EXPECT_THAT(sizes("experts=2 grouping=masked"), ElementsAre(100, 100));
  EXPECT_THAT(sizes("experts=4 routing=skewed"), testing::UnorderedElementsAre(48, 24, 16, 12));
  EXPECT_THAT(sizes("experts=8 routing=skewed"), testing::Contains(0));
  EXPECT_EQ(multiply_adds(workload_of("m=100 n=8 k=10 routing=7/0/2")), 9 * 8 * 10);
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"routing=60/41", "add up to at most 100"},
           {"routing=101/0 grouping=masked", "each be at most 100"},
           {"routing=1/2 experts=3", "2 sizes, for 3 experts"},
           {"routing=zipf", "even, skewed or sizes"},
           {"grouping=depth", "experts is missing"},
           {"experts=2 batch=3", "give one"},
           {"experts=70000", "the limit is 65536"}}) {
    const std::string& given = line;
    EXPECT_THAT([&] { sizes(given); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(Timing, FollowsTheSizeOfTheProduct) {
  const auto problem = [](const char* line) { return workload_of(line).problem; };
  EXPECT_EQ(schedule_for(problem("m=129 n=4096 k=4096")).turn_ms, 250);
  EXPECT_EQ(schedule_for(problem("m=128 n=8192 k=8192")).turn_ms, 8);
  EXPECT_EQ(schedule_for(problem("m=1024 n=1024 k=1024")).turn_ms, 8);
  const Chip h100 = find_chip("h100");
  EXPECT_EQ(sets_for(problem("m=16 n=4096 k=4096"), find_chip("mi300x")), 30);
  EXPECT_EQ(sets_for(problem("m=16 n=4096 k=4096"), h100), 6);
  EXPECT_EQ(sets_for(problem("m=8192 n=8192 k=8192"), h100), 2);
  EXPECT_EQ(sets_for(problem("m=150000 n=8192 k=8192"), h100), 1);
  EXPECT_EQ(time_of({4, 1, 9, 2}).microseconds, 3);
  EXPECT_EQ(time_of({4, 1, 9}).microseconds, 4);
  EXPECT_EQ(time_of({4, 1, 9}).noise, 1);
  EXPECT_EQ(time_of({8, 100, 9, 1, 7}).noise, 0.125);
  EXPECT_EQ(time_of({4, 4, 4, 4, 4, 8, 8, 99}).microseconds, 5);
}

TEST(Timing, NoSideAlwaysFollowsTheSameOne) {
  using Order = std::vector<std::size_t>;
  EXPECT_EQ(order_of_turns(2, 2), (Order{0, 1}));
  EXPECT_EQ(order_of_turns(2, 3), (Order{1, 0}));
  std::set<std::pair<std::size_t, std::size_t>> neighbours;
  for (int round = 0; round < 40; ++round) {
    const Order order = order_of_turns(4, round);
    ASSERT_TRUE(std::ranges::is_permutation(order, Order{0, 1, 2, 3}));
    for (std::size_t i = 1; i < order.size(); ++i) neighbours.emplace(order[i - 1], order[i]);
  }
  EXPECT_EQ(neighbours.size(), 12);
}

/// Whether the product is swapped, then for A, B and D: transposed, rows, columns, leading.
std::vector<std::int64_t> blas_form(const std::string& line) {
  const BlasProduct product = blas_product(Fixture(open_device({}, true), workload_of(line)));
  std::vector<std::int64_t> form = {product.swapped ? 1 : 0};
  for (const auto& [view, transposed] : {product.a, product.b, product.d}) {
    form.insert(form.end(), {transposed ? 1 : 0, view.rows, view.columns, view.column_stride});
  }
  return form;
}

TEST(BlasProduct, IsColumnMajor) {
  EXPECT_THAT(blas_form("m=2 n=3 k=4 ldb=9"), ElementsAre(1, 1, 4, 3, 9, 0, 4, 2, 4, 0, 3, 2, 3));
  EXPECT_THAT(blas_form("m=1 n=3 k=4"), ElementsAre(1, 1, 4, 3, 4, 0, 4, 1, 4, 0, 3, 1, 3));
  EXPECT_THAT(blas_form("m=2 n=3 k=4 layout=crc"),
              ElementsAre(0, 0, 2, 4, 2, 1, 3, 4, 3, 0, 2, 3, 2));
  EXPECT_THROW(blas_form("m=2 n=3 k=4 a_row_stride=8 a_column_stride=2"), Error);
}

Result result_of(const std::string& group, double peer_us, bool baseline = false) {
  return {
      {{.place = "", .group = group, .name = "", .fields = {}}, workload_of("m=100 n=100 k=100")},
      {{.verdict = Verdict{}, .microseconds = 100},
       {.contender = {.label = "peer", .baseline = baseline}, .microseconds = peer_us}}};
}

TEST(Summary, GivesGeometricMeansAndCounts) {
  const std::vector<GroupSummary> groups = summarize(
      {result_of("a", 1600), result_of("b", 100.9), result_of("a", 50), result_of("a", 100)});
  ASSERT_EQ(groups.size(), 2);
  EXPECT_NEAR(groups[0].geometric_mean, 2, 1e-12);
  EXPECT_THAT((std::array{groups[0].improved, groups[0].neutral, groups[0].regressed}),
              ElementsAre(1, 1, 1));
  EXPECT_EQ(groups[1].neutral, 1);
  EXPECT_THAT(report({result_of("a", 50)}, open_device()), HasSubstr("0.500x"));
}

TEST(Summary, FindsWrongResultsAndRegressionsAgainstABaseline) {
  EXPECT_FALSE(has_finding({result_of("a", 50)}));
  EXPECT_FALSE(has_finding({result_of("a", 99.5, true)}));
  EXPECT_TRUE(has_finding({result_of("a", 98, true)}));
  Result wrong = result_of("a", 100);
  wrong.outcomes[0].verdict = Verdict{"wrong"};
  EXPECT_TRUE(has_finding({wrong}));
}

TEST(Summary, FindsNoRegressionWithinTheNoise) {
  Result result = result_of("a", 97, true);
  result.outcomes[0].noise = 0.02;
  EXPECT_TRUE(has_finding({result}));
  result.outcomes[1].noise = 0.02;
  EXPECT_FALSE(has_finding({result}));
  EXPECT_EQ(summarize({result}).at(0).neutral, 1);
}

TEST(Summary, ThePlaceInTheOrderCancels) {
  const std::vector<Time> first = {{103, 0.01}, {200, 0.04}}, second = {{206, 0.02}, {100, 0.03}};
  const std::vector<Time> both = with_reversed(first, second);
  EXPECT_EQ(both.at(1).microseconds / both.at(0).microseconds, 2);
  EXPECT_THAT((std::array{both[0].noise, both[1].noise}), ElementsAre(0.03, 0.04));
}

TEST(Results, ReadBackAsASheetWithTextAsText) {
  Result result = result_of("a \"b\",\nc", 150);
  result.row.name = "=1+1";
  result.row.fields = fields_of("m=2 n=3 k=4 layout=rr lda=9 b_offset=1 beta=-0.5 dtype=f16");
  result.row.workload = parse_workload(result.row.fields);
  const Json records = records_of({result}, open_device());
  EXPECT_EQ(records.at(0).at("speedup"), 1.5);

  const std::string csv = to_csv(records);
  EXPECT_TRUE(csv.starts_with("format_version,group,name,m,n,k,"));
  const SheetRow row = sheet_of(csv).rows.at(0);
  EXPECT_EQ(row.group, result.row.group);
  EXPECT_EQ(row.name, "'=1+1");
  EXPECT_EQ(row.workload.problem, result.row.workload.problem);
  EXPECT_EQ(row.workload.beta, -0.5);
}

}  // namespace
}  // namespace gemmloom::tools
