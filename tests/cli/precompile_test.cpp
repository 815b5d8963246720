// Recording products, and compiling their kernels ahead of time.
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "cli/command_line.hpp"
#include "cli/describe.hpp"
#include "jit/compile.hpp"
#include "plan/launch_plan.hpp"
#include "problem/sheet.hpp"
#include "select/selector.hpp"
#include "support/environment.hpp"
#include "verify/sheet.hpp"

namespace gemmloom::tools {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using tests::ScopedVariable;

using Record = CommandLine;
using Precompile = CommandLine;

TEST_F(Record, ReadsBackAsTheSameProblemsAndFeedsOtherCommands) {
  const ScopedVariable cache("GEMMLOOM_CACHE_DIR", path_of("cache"));
  const Options options{.config = "pipeline=memory, split_k=2", .max_sms = 5};
  const Problem odd = workload_of(
                          "m=5 n=9 k=70 batch=2 dtype=f32 precision=tf32 layout=crc lda=7 beta=2 "
                          "broadcast=b a_offset=3 c_row_stride=0 bias=1 bias_column_stride=2 "
                          "bias_batch_stride=20 activation=silu residual=1 residual_offset=1")
                          .problem;
  const Problem plain = workload_of("m=3 n=8 k=24 dtype=f16 out_dtype=f32").problem;
  {
    const ScopedVariable file("GEMMLOOM_RECORD", path_of("r.csv"));
    Device& device = open_device({}, true);
    plan_for(device, odd, options);
    plan_for(device, plain, {.batch_invariant = true});
    EXPECT_THROW(plan_for(device, plain, {.config = "\"bad"}), InvalidArgument);
  }
  const Sheet sheet = read_sheet(path_of("r.csv"));
  ASSERT_EQ(sheet.rows.size(), 2);
  EXPECT_EQ(sheet.rows[0].workload.problem, odd);
  EXPECT_EQ(sheet.rows[0].workload.limits, Limits{.max_sms = 5});
  EXPECT_EQ(sheet.rows[1].workload.problem, plain);
  EXPECT_EQ(sheet.rows[1].workload.limits, Limits{.batch_invariant = true});

  // The plans above have filled the cache with all of these kernels, and no others.
  const nlohmann::json report = document("precompile r.csv --emulate");
  EXPECT_EQ(report.at("compiled"), 0);
  EXPECT_EQ(report.at("kernels"),
            std::distance(std::filesystem::directory_iterator(path_of("cache")), {}));

  const nlohmann::json results = document("bench r.csv --emulate -o out.csv").at("results");
  EXPECT_THAT(results.at(0).at("config"), testing::ContainsRegex("memory.*split_k=2.*sms=5"));
  EXPECT_EQ(results.at(1).at("batch_invariant"), true);
  const SheetRow again = read_sheet(path_of("out.csv")).rows.at(1);
  EXPECT_TRUE(again.workload.limits.batch_invariant);
  EXPECT_FALSE(again.fields.contains("config"));
}

TEST_F(Record, ReadsBackGroupsAndLeavesOutWhatNoRowDescribes) {
  const ScopedVariable file("GEMMLOOM_RECORD", path_of("r.csv"));
  std::vector<Problem> problems;
  for (const char* line :
       {"experts=4 gather=3 bias=1 b_dtype=int4 b_block=1x8 preshuffled=1", "experts=4 broadcast=b",
        "experts=2 grouping=masked beta=1", "experts=3 grouping=depth layout=cr", "gather=30"}) {
    problems.push_back(workload_of(std::string("m=9 n=16 k=32 ") + line).problem);
    record_product(problems.back());
  }
  Problem listed = workload_of("m=1 n=2 k=3").problem;
  listed.listed = true;
  record_product(listed);
  const Sheet sheet = read_sheet(path_of("r.csv"));
  ASSERT_EQ(sheet.rows.size(), problems.size());
  for (std::size_t i = 0; i < problems.size(); ++i) {
    const SheetRow& row = sheet.rows[i];
    EXPECT_EQ(row.workload.problem, problems[i]);
    const Problem taller = workload_at(for_any_height(row.fields, problems[i], 99), 99).problem;
    EXPECT_EQ(taller.grouping, problems[i].grouping);
    EXPECT_EQ(taller.batch, problems[i].batch);
  }
}

TEST_F(Record, ThreadsAndProcessesWriteEachRowOnce) {
  const ScopedVariable file("GEMMLOOM_RECORD", path_of("r.csv"));
  const auto record_all = [] {
    jit::parallel_for(400, [](std::size_t i) {
      record_product(workload_of(fmt::format("m={} n=8 k=8", i / 2)).problem);
    });
  };
  std::vector<pid_t> children;
  while (children.size() < 3) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    record_all();
    _exit(0);
  }
  record_all();
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  std::set<std::int64_t> heights;
  const Sheet sheet = read_sheet(path_of("r.csv"));
  for (const SheetRow& row : sheet.rows) heights.insert(row.workload.problem.m);
  EXPECT_EQ(sheet.rows.size(), 200);
  EXPECT_EQ(heights.size(), 200);
}

TEST_F(Record, LeavesOtherFilesAlone) {
  write("mine.csv", "m,n,k\n1,2,3\n");
  const auto refuses = [&](const char* name, const char* cause) {
    const ScopedVariable file("GEMMLOOM_RECORD", path_of(name));
    EXPECT_THAT([] { record_product({}); }, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses("mine.csv", "other than a recording");
  refuses("nowhere/r.csv", "GEMMLOOM_RECORD: cannot write");
  EXPECT_EQ(read("mine.csv"), "m,n,k\n1,2,3\n");
}

TEST(Heights, AreReadAsPeopleTypeThem) {
  for (const char* text :
       {"1..64", "1 .. 64", "1...64", "1\u202664", "1-64", "1 \u2013 64", "1:64", "1 TO 64"}) {
    EXPECT_EQ(parse_heights(text, "m"), (Heights{1, 64})) << text;
  }
  for (const char* text : {"", "1..", "..64", "-1..64", "1.64", "1,64", "1..4,096", "1..8..64",
                           "01-Dec", "2025-01-12", "01:30:00", "64..1", "1..131073"}) {
    EXPECT_THROW(parse_heights(text, "m"), Error) << text;
  }
}

TEST_F(Record, AWidenedRowNeedsTheKernelsThatTheProgramWouldAtEachM) {
  const ScopedVariable file("GEMMLOOM_RECORD", path_of("r.csv"));
  const Chip chip = find_chip("h100");
  const auto kernels = [&](const Problem& problem) {
    std::string all;
    for (const KernelSource& source : plan_sources(problem, chip, choose_config(problem, chip))) {
      all += source.text;
    }
    return all;
  };
  const std::vector<std::pair<int, std::string>> programs = {
      {1, ""},
      {7, "lda=1100 ldd=777 beta=1 c_row_stride=0"},
      {7, "layout=crc"},
      {7, "layout=rcc batch=2 bias=1 activation=gelu residual=1"},
      {8, "layout=cc lda=512"},
      {7, "batch=3 broadcast=b layout=rr"},
      {7, "batch=3 broadcast=a"},
      {7, "batch=2 a_row_stride=2006 a_batch_stride=1003"}};
  for (const auto& [recorded_m, flags] : programs) {
    const auto at = [&, &flags = flags](int m) {
      return workload_of(fmt::format("m={} n=520 k=1000 {}", m, flags)).problem;
    };
    record_product(at(recorded_m));
    const SheetRow row = read_sheet(path_of("r.csv")).rows.back();
    const Fields wide = for_any_height(row.fields, row.workload.problem, 300);
    for (const int m : {1, 2, 8, 33, 64, 300}) {
      EXPECT_EQ(kernels(workload_at(wide, m).problem), kernels(at(m))) << m << " " << flags;
    }
  }
}

TEST_F(Precompile, LeavesNothingToCompileAtAnyMOfTheRange) {
  const ScopedVariable cache("GEMMLOOM_CACHE_DIR", path_of("cache"));
  write("s.csv", "m,n,k\n2,200,40\n");
  EXPECT_EQ(document("precompile s.csv -m 1..20 --emulate --dry-run").at("compiled"), 0);
  const nlohmann::json report = document("precompile s.csv -m 1..20 --emulate");
  EXPECT_GT(report.at("kernels"), 1);
  EXPECT_EQ(report.at("compiled"), report.at("kernels"));

  std::string every = "m,n,k\n";
  for (int m = 1; m <= 20; ++m) every += fmt::format("{},200,40\n", m);
  write("every.csv", every);
  const ScopedVariable log("GEMMLOOM_LOG", "1");
  const Reply reply = gemmloom("bench every.csv --emulate");
  EXPECT_EQ(reply.status, 0);
  EXPECT_THAT(reply.err, HasSubstr("read from the cache"));
  EXPECT_THAT(reply.err, Not(HasSubstr(": compiled in")));
}

TEST_F(Precompile, NeedsNoGpuAndIncludesTheProbe) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  write("s.csv", "m,n,k\n1..2,8,8\n");
  const Reply reply = gemmloom("precompile s.csv --chip h100");
  EXPECT_EQ(reply.status, 0) << reply.err;
  EXPECT_THAT(reply.err, HasSubstr("gemmloom_probe"));
  EXPECT_THAT(reply.out, HasSubstr("2 products need"));
  EXPECT_EQ(document("precompile s.csv --chip h100").at("compiled"), 0);
}

TEST_F(Precompile, BadInputGetsOneMessage) {
  write("s.csv", "m,n,k\n1..4,8,8\n");
  write("n.csv", "m,n,k\n4,1..8,8\n");
  expect_refusal("bench s.csv", "s.csv:2: m is the range 1..4");
  expect_refusal("run -m 1-4", "Only precompile takes ranges");
  expect_refusal("precompile n.csv -q", "n is the range 1..8");
  expect_refusal("precompile s.csv -m 9..1", "smaller end first");
  expect_refusal("precompile s.csv -m 1..999999", "131072 at most");
  expect_refusal("precompile s.csv --chip z80", "h100");
  expect_refusal("precompile s.csv -q --batch-invariant --config split_k=2", "s.csv:2, at m=1");
  const ScopedVariable cache("GEMMLOOM_CACHE_DIR", path_of("s.csv/cache"));
  expect_refusal("precompile s.csv -q --emulate", "GEMMLOOM_CACHE_DIR");
}

}  // namespace
}  // namespace gemmloom::tools
