// `tune` on the double, which is told how long each kernel takes.
#include <nlohmann/json.hpp>

#include "cli/describe.hpp"
#include "hip/with_double.hpp"
#include "verify/operation.hpp"

namespace gemmloom::tests {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class Tune : public WithDouble {
 protected:
  void SetUp() override {
    GEMMLOOM_NEEDS_AMD_TOOLS();
    for (const std::string& request : {std::string(), rival}) teach(problem, request);
  }

  [[nodiscard]] std::string digest(const Problem& of, const std::string& request) const {
    const KernelSource source = plan_sources(of, chip, choose_config(of, chip, request)).back();
    return jit::digest_of({jit::compile_for_gpu(source, chip).image});
  }

  ProgramResult tune(const std::string& sheet, std::vector<std::string> flags = {}) {
    const ScopedVariable path("LD_LIBRARY_PATH", GEMMLOOM_BINARY_DIR "/doubles");
    const ScopedVariable not_yet_there("GEMMLOOM_TUNING_FILE", file);
    flags.insert(flags.begin(), {"tune", folder.add("s.csv", sheet), "-o", file, "--top", "2",
                                 "--config", rival, "--turn-ms", "1"});
    return run_program(GEMMLOOM_COMMAND, flags);
  }

  [[nodiscard]] json stored() const { return json::parse(read_file(file, max_tuning_bytes)); }
  [[nodiscard]] Config choice(const Problem& of) const {
    return choose_config(of, chip, "", {}, Tuning(file));
  }

  const Chip chip = find_chip("mi300x");
  const Problem problem = tools::workload_of("m=40 n=48 k=64").problem;
  const std::string one_row = "m,n,k\n40,48,64\n";
  const std::string rival = "pipeline=memory,tile=128x64x32,mma=16x16x16,swap=0,split_k=1";
  const std::string file = folder.path() / "tuning.json";
};

TEST_F(Tune, StoresAClearWinnerAndResumes) {
  folder.add(digest(problem, rival) + ".us", "9.95");
  const ProgramResult first = tune(one_row);
  EXPECT_EQ(first.status, 0);
  EXPECT_THAT(first.output, HasSubstr("[1/1] 40x48x64 bf16: 10.00 us, 1.000x, kept"));
  EXPECT_TRUE(choice(problem) == choose_config(problem, chip));

  folder.add(digest(problem, rival) + ".us", "8");
  EXPECT_THAT(tune(one_row).output, HasSubstr("in the file already"));
  const ProgramResult again = tune(one_row, {"--again"});
  EXPECT_EQ(again.status, 0);
  EXPECT_THAT(again.output, HasSubstr("8.00 us, 1.250x, changed"));
  EXPECT_TRUE(choice(problem) == choose_config(problem, chip, rival));
  EXPECT_EQ(stored()["entries"].size(), 1);
}

TEST_F(Tune, NeverStoresAWrongKernel) {
  const Problem other = tools::workload_of("m=40 n=48 k=64 activation=relu").problem;
  teach(other, rival);
  folder.add(digest(problem, rival), read_file(folder.path() / digest(other, rival), 1 << 26));
  folder.add(digest(problem, rival) + ".us", "1");
  const ProgramResult result = tune(one_row);
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, HasSubstr("WRONG"));
  EXPECT_THAT(result.output, testing::Not(HasSubstr("cannot read")));  // it did run
  EXPECT_TRUE(choice(problem) == choose_config(problem, chip));
}

TEST_F(Tune, TunesAConvolutionAndSaysWhatItSkips) {
  const auto conv =
      tools::parse_operation(tools::fields_of("width=40 channels=16 filters=48 kernel=3"));
  const Chip& emulated = open_device("mi300x", true).chip();
  const Problem gemm = tools::rehearse(*conv, emulated, "", {}).products().front().problem();
  for (const std::string& request : {std::string(), std::string(rival)})
    teach(tools::rehearse(*conv, emulated, request, {}));
  folder.add(digest(gemm, rival) + ".us", "5");
  const ProgramResult result = tune(
      "width,channels,filters,kernel,m,n,k,batch_invariant,sizes\n"
      "40,16,48,3\n40,16,48,3\n,,,,8,8,8,1\n,,,,8,8,0\n,,,,,,,,8x8x8\n");
  EXPECT_EQ(result.status, 0);
  for (const char* text : {"2.000x, changed", "an earlier row", "batch_invariant uses no",
                           "nothing to multiply", "not one GEMM", "tuned 1 of 5"}) {
    EXPECT_THAT(result.output, HasSubstr(text));
  }
  EXPECT_TRUE(choice(gemm) == choose_config(gemm, chip, rival));
}

TEST_F(Tune, KeepsWhatTheFileHadAndWhatItMeasuredBeforeAFailure) {
  const json before = json::parse(R"({"format_version": 1, "note": "mine",
      "cut_offs": {"mi300x": {"large": 4}},
      "entries": [{"chip": "h100", "product": {"m": 1}, "config": "swap=1", "by": "me"}]})");
  folder.add("tuning.json", before.dump());
  // The double has not been taught the second row's kernels.
  EXPECT_NE(tune("m,n,k,dtype\n40,48,64\n40,48,64,f16\n").status, 0);
  json after = stored();
  ASSERT_EQ(after["entries"].size(), 2);
  EXPECT_EQ(after["entries"][1]["device"], "Double of MI300X");
  after["entries"].erase(1);
  EXPECT_EQ(after, before);
}

TEST_F(Tune, RefusesBeforeItTouchesAFile) {
  for (const std::string text : {"my notes", "{\"format_version\": 2}"}) {
    folder.add("tuning.json", text);
    const ProgramResult result = tune(one_row);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.output, HasSubstr("cannot be used as a tuning file"));
    EXPECT_EQ(read_file(file, 100), text);
  }
  std::filesystem::remove(file);
  EXPECT_THAT(tune(one_row, {"--emulate"}).output, HasSubstr("tune needs a GPU"));
  EXPECT_THAT(tune(one_row, {"--verify", "none"}).output, HasSubstr("only what it has verified"));
  EXPECT_FALSE(std::filesystem::exists(file));
}

}  // namespace
}  // namespace gemmloom::tests
