// The command, as a user runs it.
#include "cli/command_line.hpp"

namespace gemmloom {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

TEST_F(CommandLine, RunVerifiesOnTheEmulatorAndClaimsNoSpeed) {
  const Reply reply = gemmloom("run --emulate");
  EXPECT_EQ(reply.status, 0) << reply.err;
  EXPECT_THAT(reply.out, HasSubstr("512x512x512 bf16"));
  EXPECT_THAT(reply.out, HasSubstr("emulated"));
  EXPECT_THAT(reply.out, HasSubstr("verified  exactly"));
  EXPECT_THAT(reply.out, Not(HasSubstr("TFLOPS")));
}

TEST_F(CommandLine, RunTakesEveryFlagOfAProduct) {
  const json record = document(
      "run -m 33 -n 17 -k 70 --batch 2 --dtype f16 --out-dtype f32 --layout crc --lda 40 --ldb 19 "
      "--ldd 35 --alpha -0.5 --beta 2 --broadcast b --verify cpu");
  EXPECT_EQ(record.at("verified"), true);
  EXPECT_EQ(record.at("alpha"), -0.5);
  EXPECT_EQ(record.at("time_us").is_null(), record.at("emulated"));
}

TEST_F(CommandLine, RunFusesABiasAnActivationAndAResidual) {
  const Reply reply = gemmloom("run -m 9 -n 17 -k 20 --bias --activation gelu --residual");
  EXPECT_EQ(reply.status, 0) << reply.err;
  EXPECT_THAT(reply.out, HasSubstr("9x17x20 bf16, bias, gelu, residual\n"));
  EXPECT_THAT(reply.out, HasSubstr("verified  on small integers"));
}

TEST_F(CommandLine, BenchComparesNoFusedRowWithTheVendorsLibrary) {
  write("s.csv", "m,n,k,bias,activation,residual\n8,8,8,1,,\n8,8,8,,relu,\n8,8,8,,,yes\n8,8,8\n");
  const json results = document("bench s.csv --emulate --against cublas").at("results");
  for (int row = 0; row < 3; ++row) {
    EXPECT_EQ(results.at(row).at("verified"), true);
    EXPECT_THAT(results.at(row).at("peer_failure"), HasSubstr("not compared"));
  }
  EXPECT_EQ(results.at(1).at("activation"), "relu");
  EXPECT_TRUE(results.at(3).at("peer_failure").is_null());
}

TEST_F(CommandLine, BenchVerifiesGroupsAndComparesThemWithNoVendorsLibrary) {
  write("s.csv",
        "m,n,k,experts,grouping,routing,gather,out_dtype,d_block,expression\n"
        "70,16,24,9,,skewed,5,fp8_e4m3,1x8,acc + 1\n20,16,24,,depth,3/0/17\n");
  const json results = document("bench s.csv --emulate --against cublas -o out.csv").at("results");
  for (const json& record : results) {
    EXPECT_EQ(record.at("verified"), true);
    EXPECT_THAT(record.at("peer_failure"), HasSubstr("no groups or gathered rows"));
  }
  EXPECT_EQ(document("bench out.csv --emulate").at("results").at(1).at("routing"), "3/0/17");
}

TEST_F(CommandLine, BenchVerifiesEveryOperationAndItsResultsNameThem) {
  write("s.csv",
        "op,spec,sizes,batch,height,width,channels,filters,kernel,stride,padding,conv_groups,"
        "tokens,hidden,experts,top_k\n"
        ",\"bqd,bkd->kbq\",b=2 q=5 k=3 d=8\n"
        ",,\"8x8x8, 3x16x24\"\n"
        ",,,2,5,6,16,32,3x2,2,1,2\n"
        "conv_input_grad,,,2,5,6,16,32,3x2,2,1,2\n"
        "conv_weight_grad,,,2,5,6,16,32,3x2,2,1,2\n"
        ",,,,,16,,,,,,,5,24,4,2\n");
  const json results = document("bench s.csv --emulate -o out.csv").at("results");
  std::vector<std::string> names;
  for (const json& record : results) {
    names.push_back(record.at("op"));
    EXPECT_EQ(record.at("verified"), true) << record.at("failure");
    EXPECT_TRUE(record.at("sample").is_null());
  }
  EXPECT_THAT(names, testing::ElementsAre("einsum", "list", "conv", "conv_input_grad",
                                          "conv_weight_grad", "moe"));
  EXPECT_EQ(results.at(2).at("dilation"), "1");
  EXPECT_EQ(document("bench out.csv --emulate").at("results"), results);
  EXPECT_EQ(document("precompile out.csv --emulate").at("compiled"), 0);
}

TEST_F(CommandLine, ABadOperationGetsOneMessage) {
  const std::string conv = " --width 8 --channels 8 --filters 8 --kernel 3";
  expect_refusal("run --op fft", "conv_weight_grad");
  expect_refusal("run --op conv --channels 8", "width is missing");
  expect_refusal("run -m 8" + conv, "conv takes no m");
  expect_refusal("run --op conv_input_grad --bias" + conv, "conv_input_grad takes no bias");
  expect_refusal("run --dilation 9" + conv, "the filter spans 19");
  expect_refusal("run --conv-groups 3" + conv, "does not divide");
  expect_refusal("run --dtype int8" + conv, "of floats");
  expect_refusal("run --emulate --emulator-limit 9" + conv, "--emulator-limit");
  expect_refusal("run --kernel-dir " GEMMLOOM_SOURCE_DIR "/include/gemmloom/kernel" + conv,
                 "built-in");
  expect_refusal("run --stride 2", "a product takes no stride");
  expect_refusal("run --spec ik,kj->ij --sizes i=2,j=2", "sizes has no k");
  expect_refusal("run --spec ik,kj->ii --sizes i=2,j=2,k=2", "more than once");
  expect_refusal("run --sizes 8x8", "such as 64x32x128");
  expect_refusal("run --tokens 1 --hidden 8 --width 8 --experts 2 --top-k 3", "top_k is 3");
}

TEST_F(CommandLine, RunSaysWhenItDidNotVerify) {
  EXPECT_TRUE(document("run -m 8 -n 8 -k 8 --verify none").at("verified").is_null());
}

TEST_F(CommandLine, ConfigsListsWhatConfigTakes) {
  const std::string product = " -m 8 -n 8 -k 8 --chip h100";
  const std::string lines = gemmloom("configs" + product).out;
  const json configs = document("configs" + product).at("configs");
  ASSERT_GT(configs.size(), 1);
  EXPECT_EQ(std::ranges::count(lines, '\n'), configs.size());
  const std::string last = configs.back();
  EXPECT_EQ(document("run --config " + last + product).at("config"), last);
}

TEST_F(CommandLine, BadInputGetsOneMessage) {
  expect_refusal("", "name a command");
  expect_refusal("walk", "walk");
  expect_refusal("run --fast", "--fast");
  expect_refusal("run -m -1", "m must be a whole number");
  expect_refusal("run -k 99999999999999999999", "k is too large");
  expect_refusal("run -m 9223372036854775807", "too large");
  expect_refusal("run -m 3000000000 -n 1 -k 1", "3000000000");
  expect_refusal("run -k 64 --lda 63", "lda is 63, but must be at least 64");
  expect_refusal("run --dtype fp17", "fp17");
  expect_refusal("run --layout rx", "layout");
  expect_refusal("run --precision fast", "tf32");
  expect_refusal("run --activation tanh", "gelu_tanh");
  expect_refusal("run --activation silu --dtype f64", "f64 cannot");
  expect_refusal("run --alpha nan", "alpha");
  expect_refusal("run --beta 1e300", "beta");
  expect_refusal("run --chip z80", "h100");
  expect_refusal("run --config colour=red", "colour");
  expect_refusal("run --verify maybe", "--verify");
  expect_refusal("run --emulate --verify gpu", "--verify cpu");
  expect_refusal("run --rounds 0", "--rounds");
  expect_refusal("run --kernel-dir nowhere", "nowhere");
  expect_refusal("run --source nothing.hpp", "nothing.hpp");
  expect_refusal("run --emulate -m 100000 -n 100000 -k 100000", "--emulator-limit");
  expect_refusal("run --emulate -m 64 -n 64 -k 64 --emulator-limit 1000", "--emulator-limit");
  EXPECT_THAT(json::parse(gemmloom("run --json --fast").out).at("error"), HasSubstr("--fast"));
}

TEST_F(CommandLine, TooLittleMemoryIsBadInputOnAnyDevice) {
  expect_refusal("run -m 740000 -n 740000 -k 0 --beta 1 --emulator-limit 1000000000000", "memory");
}

TEST_F(CommandLine, BenchVerifiesEachRowTypeAndPeer) {
  write("s.csv", "group,m,n,k,dtype\none,8,8,8,\none,8,8,16,f16\ntwo,9,9,9,\n");
  const json results =
      document("bench s.csv --group one --dtype bf16,f16 --against pipeline=memory -o out.csv")
          .at("results");
  ASSERT_EQ(results.size(), 3);
  for (const json& record : results) {
    EXPECT_EQ(record.at("verified"), true);
    EXPECT_EQ(record.at("peer_verified"), true);
    EXPECT_THAT(record.at("peer_config"), HasSubstr("pipeline=memory"));
    EXPECT_EQ(record.at("speedup").is_null(), record.at("emulated"));
  }
  EXPECT_EQ(std::ranges::count(read("out.csv"), '\n'), 4);
}

TEST_F(CommandLine, BenchLeavesFilesAloneOnBadInput) {
  const std::string sheet = "group,m,n,k\none,8,8,8\n";
  write("s.csv", sheet);
  write("bad.csv", sheet + "one,8,x,8\n");
  write("big.csv", sheet + "one,8192,8192,8192\n");
  write("out.csv", "precious");
  expect_refusal("bench bad.csv -o out.csv", "bad.csv:3: n must be");
  expect_refusal("bench big.csv -o out.csv --emulate", "big.csv:3");
  expect_refusal("bench absent.csv -o out.csv", "absent.csv");
  expect_refusal("bench s.csv -o out.csv --group two", "only 'one'");
  expect_refusal("bench s.csv -o out.csv --against mkl", "cublas-best");
  expect_refusal("bench s.csv -o out.csv --against colour=red", "colour");
  expect_refusal("bench s.csv -o out.csv --against-kernel-dir nowhere", "--against-kernel-dir");
  expect_refusal("bench s.csv -o nowhere/out.csv", "folder");
  expect_refusal("bench s.csv -o ./s.csv", "it is the sheet");
  write("mine.csv", sheet);
  for (const std::string own : {"out.csv", "mine.csv"})
    expect_refusal("bench s.csv -o " + own, "it is not a results file");
  EXPECT_EQ(read("out.csv"), "precious");
  EXPECT_EQ(read("mine.csv"), sheet);
  EXPECT_EQ(read("s.csv"), sheet);
}

TEST_F(CommandLine, AnInterruptedBenchKeepsItsRows) {
  write("s.csv", "name,m,n,k\nquick,8,8,8\nslow,4096,4096,4096\n");
  gemmloom("bench s.csv -o out.csv --emulate --emulator-limit 100000000000",
           R"("$@" & while kill -0 $! && [ ! -e out.csv ]; do sleep 0.1; done; kill $!; wait)");
  EXPECT_THAT(read("out.csv"), HasSubstr("quick"));
  EXPECT_THAT(read("out.csv"), Not(HasSubstr("slow")));
}

TEST_F(CommandLine, AWrongKernelTreeIsAFindingOnEitherSide) {
  write("s.csv", "m,n,k\n8,8,8\n");
  write_edited_tree("epilogue/finish.hpp", "if constexpr (S.reads_c) {",
                    "for (Value& sum : sums) sum += 1;\nif constexpr (S.reads_c) {");
  const Reply ours = gemmloom("run -m 8 -n 8 -k 8 --kernel-dir tree");
  EXPECT_EQ(ours.status, 1) << ours.err;
  EXPECT_THAT(ours.out, HasSubstr("64 of 64 elements are wrong"));

  const Reply peer = gemmloom("bench s.csv --against-kernel-dir tree --json");
  EXPECT_EQ(peer.status, 1) << peer.err;
  const json record = json::parse(peer.out).at("results").at(0);
  EXPECT_EQ(record.at("verified"), true);
  EXPECT_EQ(record.at("peer_verified"), false);
  EXPECT_TRUE(record.at("speedup").is_null());
}

TEST_F(CommandLine, AUsersPipelineStandsInForPingpongOnOurSideOnly) {
  write("s.csv", "m,n,k\n8,8,8\n");
  write("idle.hpp", R"(#include "gemmloom/kernel/pipeline/pingpong.hpp"
struct UserPipeline : gemmloom::detail::PingpongPipeline {
  template <class Parts>
  static void run(Parts&) {}
};
)");
  const std::string line = "bench s.csv --source idle.hpp --against pipeline=pingpong --json";
  const json record = json::parse(gemmloom(line).out).at("results").at(0);
  EXPECT_THAT(record.at("config"), HasSubstr("pipeline=pingpong"));
  EXPECT_EQ(record.at("verified"), false);
  EXPECT_EQ(record.at("peer_verified"), true);
}

}  // namespace
}  // namespace gemmloom
