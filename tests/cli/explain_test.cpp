// `explain`, and the tuning files that it reads.
#include <fmt/core.h>

#include <set>

#include "cli/command_line.hpp"

namespace gemmloom {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

class Explain : public CommandLine {
 protected:
  Reply with_tuning(const std::string& text, const std::string& line) {
    write("t.json", text);
    return gemmloom(line, R"(GEMMLOOM_TUNING_FILE=t.json exec "$@")");
  }

  static std::string entry(const std::string& chip, const std::string& config,
                           const char* changes = "{}") {
    json product = {{"m", 512}, {"n", 512}, {"k", 512}, {"dtype", "bf16"}};
    product.merge_patch(json::parse(changes));
    const json one = {{"chip", chip}, {"product", product}, {"config", config}};
    return json{{"format_version", 1}, {"entries", {one}}}.dump();
  }
};

TEST_F(Explain, NamesTheBestThatTheMenuLeftOut) {
  std::string texts;
  for (const int m : {300, 700, 1100, 1500})
    texts += gemmloom(fmt::format("explain --chip h100 -n 3200 -k 2048 --top 60 -m {}", m)).out;
  EXPECT_THAT(texts, HasSubstr("not on this weight's menu"));
  EXPECT_THAT(texts, HasSubstr("off this weight's menu, the best would take"));
}

TEST_F(Explain, TheSizeDecidesTheInstruction) {
  const std::vector<std::tuple<std::string, int, std::string, std::string>> cases = {
      {"-m 8192 -n 8192 -k 8192", 5461, "large", "16x16x32"},
      {"-m 16384 -n 16384 -k 16384", 10922, "very_large", "32x32x16"},
      {"-m 150000 -n 16384 -k 4096", 6413, "large", "32x32x16"},
      {"-m 150000 -n 4096 -k 16384", 6413, "large", "32x32x16"},
      {"-m 10000001 -n 16384 -k 64", 127, "medium", "16x16x32"},
      {"-m 4 -n 4096 -k 4096", 7, "small", "16x16x32"},
      {"-m 0 -n 0 -k 0", 0, "small", "16x16x32"}};
  for (const auto& [sizes, intensity, size_class, mma] : cases) {
    const json why = document("explain --chip mi355x --dtype f16 " + sizes);
    EXPECT_EQ(why["intensity"], intensity) << sizes;
    EXPECT_EQ(why["size_class"], size_class) << sizes;
    EXPECT_THAT(why["config"], HasSubstr("mma=" + mma)) << sizes;
  }
}

TEST_F(Explain, TheWideInstructionGivesWayToASpill) {
  const std::string huge = "explain --all --chip mi355x -m 16384 -n 16384 -k 16384";
  const json candidates = document(huge)["candidates"];
  const auto spills = [](const json& candidate) {
    return candidate["reason"] == "it may spill" &&
           candidate["config"].get<std::string>().find("32x32x16") != std::string::npos;
  };
  EXPECT_NE(std::find_if(candidates.begin(), candidates.end(), spills), candidates.end());
}

TEST_F(Explain, AgreesWithConfigsAndEachRejectionIsRefused) {
  const std::string product = " --chip h100 -m 16 -n 4096 -k 4096";
  const json why = document("explain --all" + product);
  EXPECT_EQ(why["bound"], "memory");
  const json configs = document("configs" + product)["configs"];
  ASSERT_EQ(why["candidates"].size(), configs.size());
  EXPECT_EQ(why["config"], configs[0]);
  EXPECT_EQ(why["candidates"].back()["config"], configs.back());

  std::set<std::string> reasons;
  for (const json& rejected : why["rejected"]) {
    if (!reasons.insert(rejected["reason"]).second) continue;
    expect_refusal("configs --config " + rejected["config"].get<std::string>() + product,
                   rejected["reason"]);
  }
  EXPECT_GE(reasons.size(), 3);
  EXPECT_THAT(gemmloom("explain" + product).out, HasSubstr(*reasons.begin()));
}

TEST_F(Explain, CoversGroupsAndBothGemmsOfALayer) {
  EXPECT_EQ(document("explain -m 64 -n 4096 -k 4096 --experts 8")["intensity"], 15);
  const json layer = document("explain --tokens 4 --hidden 256 --width 64 --experts 4 --top-k 2");
  EXPECT_EQ(layer["k"], 256);
  EXPECT_EQ(layer["later_gemms"][0]["k"], 64);
}

TEST_F(Explain, ListsWhatOtherCutOffsWouldChange) {
  write("s.csv",
        "name,m,n,k,batch,height,width,channels,filters,kernel\n"
        "cube,8192,8192,8192\ndecode,16,4096,4096\nconv,,,,32,50,50,512,4096,3\n");
  write("t.json", R"({"format_version": 1, "cut_offs": {"mi355x": {"very_large": 10}}})");
  const json changes = document("explain s.csv --chip mi355x --against t.json")["changes"];
  ASSERT_EQ(changes.size(), 1);  // the convolution has the work of a very_large cube already
  EXPECT_EQ(changes[0]["name"], "cube");
  EXPECT_THAT(changes[0]["other_config"], HasSubstr("32x32x16"));

  write("t.json", R"({"format_version": 1, "cut_offs": {"mi355x": {"very_large": 99}}})");
  const std::string text = gemmloom("explain s.csv --chip mi355x --against t.json").out;
  EXPECT_THAT(text, HasSubstr("1 of 3 choices"));
  EXPECT_THAT(text, HasSubstr("conv 32x512x50x50"));
  EXPECT_THAT(text, HasSubstr("mma 32x32x16 to 16x16x32"));
}

TEST_F(Explain, PlotsARoofline) {
  write("s.csv", "group,m,n,k\n<b>&\xff,16,4096,4096\nbig,4096,4096,4096\nempty,0,1,1\n");
  ASSERT_EQ(gemmloom("explain s.csv --chip h100 --plot r.svg").status, 0);
  const std::string svg = read("r.svg");
  EXPECT_THAT(svg, HasSubstr("roof at 949 TFLOPS"));
  EXPECT_THAT(svg, HasSubstr("<title>16x4096x4096 bf16</title>"));
  EXPECT_THAT(svg, HasSubstr("&#60;b&#62;&#38;\xEF\xBF\xBD"));
  EXPECT_THAT(svg, Not(HasSubstr("nan")));
  expect_refusal("explain --plot r.png", "ends in .svg");
}

TEST_F(Explain, AnEntryServesOnlyItsProductWithNoRequest) {
  const std::string tuning = entry("h100", "pipeline=memory,tile=64x32x32");
  const std::string line = "explain --json --chip h100 -m 512 -n 512 -k 512 ";
  const json why = json::parse(with_tuning(tuning, line).out);
  EXPECT_EQ(why["tuned"], true);
  EXPECT_THAT(why["config"], HasSubstr("tile=64x32x32"));
  EXPECT_EQ(json::parse(with_tuning(tuning, line + "--lda 1024").out)["tuned"], true);
  for (const char* other : {"--dtype f16", "--layout rr", "--lda 513", "--bias", "--batch 2",
                            "--max-sms 8", "--batch-invariant", "--config swap=0"}) {
    EXPECT_EQ(json::parse(with_tuning(tuning, line + other).out)["tuned"], false) << other;
  }
  const std::string typed =
      entry("h100", "swap=1", R"({"m": 512.0, "n": "512", "bias": true, "residual": false})");
  EXPECT_EQ(json::parse(with_tuning(typed, line + "--bias").out)["tuned"], true);
  const std::string spelt_out = entry("h100", "swap=1", R"({"batch": 1, "out_dtype": "bf16",
      "layout": "rcr", "bias": 0, "activation": "none", "a_scales": "", "max_sms": 0})");
  EXPECT_EQ(json::parse(with_tuning(spelt_out, line).out)["tuned"], true);
}

TEST_F(Explain, SkipsEntriesThatDoNotApplyAndWarnsOnce) {
  write("s.csv", "m,n,k\n512,512,512\n512,512,512\n");
  const std::string untuned = gemmloom("explain s.csv --chip h100").out;
  for (const auto& [tuning, warning] :
       {std::pair(entry("a100", "pipeline=memory"), "tuned for a100, since this chip is h100"),
        std::pair(entry("h100", "tile=256x256x64,waves=4x1"), "512x512x512, which no longer"),
        std::pair(entry("h100", "swap=1", R"({"M": 512})"), "entry 1: no product has a 'M'"),
        std::pair(entry("h100", "swap=1", R"({"dtype": null})"), "its product has no 'dtype'"),
        std::pair(entry("h100", "swap=1", R"({"dtype": "bfloat16"})"), "unknown type 'bfloat16'"),
        std::pair(entry("h100", "swap=1", R"({"activation": "ReLU"})"), "activation 'ReLU'"),
        std::pair(entry("h100", "swap=1", R"({"layout": "rc"})"), "each of A, B and D"),
        std::pair(entry("h100", "swap=1", R"({"m": "1-512"})"), "one whole number"),
        std::pair(entry("h100", "colour=red"), "unknown key 'colour'")}) {
    const Reply reply = with_tuning(tuning, "explain s.csv --chip h100");
    EXPECT_EQ(reply.out, untuned);
    EXPECT_THAT(reply.err, HasSubstr(warning));
    EXPECT_EQ(std::ranges::count(reply.err, '\n'), 1) << reply.err;
  }
}

TEST_F(Explain, NamesWhatIsWrongWithATuningFile) {
  const auto with = [](const char* rest) {
    return fmt::format("{{\"format_version\": 1, {}}}", rest);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{\"format_version\": 1,", "parse error at line 1"},
      {"[]", "no format_version"},
      {"{\"format_version\": 2}", "reads only 1"},
      {with(R"("entries": [{"chip": "h100"}])"), "entry 1 needs"},
      {with(R"("entries": 3)"), "must be a list"},
      {with(R"("cut_offs": {"mi355x": {"huge": 1}})"), "unknown cut-off 'huge'"},
      {with(R"("cut_offs": {"mi355x": {"large": "5"}})"), "must be a number"},
      {with(R"("cut_offs": {"mi355x": {"large": 50}})"), "must rise"}};
  for (const auto& [text, cause] : cases) {
    const Reply reply = with_tuning(text, "run -m 8 -n 8 -k 8");
    EXPECT_EQ(reply.status, 2) << text;
    EXPECT_THAT(reply.err, HasSubstr("GEMMLOOM_TUNING_FILE: t.json"));
    EXPECT_THAT(reply.err, HasSubstr(cause));
  }
  expect_refusal("explain --against missing.json", "cannot read missing.json");
  EXPECT_EQ(with_tuning("\xEF\xBB\xBF{\"format_version\": 1}\r\n", "configs").status, 0);
}

}  // namespace
}  // namespace gemmloom
