// `compare` and bench/report.cpp, on results that are written by hand.
#include "cli/command_line.hpp"

namespace gemmloom {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class Compare : public CommandLine {
 protected:
  /// Each row is: group, m, time_us, and any more of the header's columns.
  Reply compare(const std::vector<std::string>& before, const std::vector<std::string>& after,
                const std::string& flags = "--json") {
    for (const auto& [name, rows] : {std::pair("old.csv", before), std::pair("new.csv", after)}) {
      std::string text =
          "format_version,device,n,k,group,m,time_us,noise,config,verified,peer,peer_time_us,"
          "peer_config\n";
      for (const std::string& row : rows) text += "1,card,64,64," + row + '\n';
      write(name, text);
    }
    return gemmloom("compare old.csv new.csv " + flags);
  }

  std::string change(const std::string& before, const std::string& after) {
    const Reply reply = compare({"g,1," + before}, {"g,1," + after});
    std::string change = json::parse(reply.out).at("products").at(0).at("change");
    EXPECT_EQ(reply.status, change == "regressed" ? 1 : 0);
    return change;
  }
};

TEST_F(Compare, TheBandIsOnePercentOrTheNoise) {
  EXPECT_EQ(change("100", "100.9"), "neutral");
  EXPECT_EQ(change("100", "101.2"), "regressed");
  EXPECT_EQ(change("100", "98.8"), "improved");
  EXPECT_EQ(change("100,0.02", "103,0.015"), "neutral");
  EXPECT_EQ(change("100,0.02", "104,0.015"), "regressed");
}

TEST_F(Compare, ARowThatTheNewRunLacksIsAFinding) {
  const Reply reply = compare({"g,1,10", "g,77,10"}, {"g,1,10"}, "");
  EXPECT_EQ(reply.status, 1);
  EXPECT_THAT(reply.out, testing::HasSubstr("no time for 1 of the old products"));
  EXPECT_THAT(reply.out, testing::HasSubstr("77x64x64"));
  EXPECT_EQ(compare({"g,1,10"}, {"g,1,10", "g,77,10"}).status, 0);
}

TEST_F(Compare, AChangeThatTheVendorSharesIsTheCards) {
  EXPECT_EQ(change("100,,,,cublas,200", "105,,,,cublas,210"), "neutral");
  EXPECT_EQ(change("100,,,,cublas,200", "105,,,,cublas,190"), "regressed");
  EXPECT_EQ(change("100,,,,cublas,200", "100,,,,cublas,100"), "neutral");
  EXPECT_EQ(change("100,,,,swap=0,200,swap=0", "105,,,,swap=0,210,swap=0"), "regressed");
}

TEST_F(Compare, ReportsGroupsMoversAndWhatIsLeftOver) {
  const std::vector<std::string> before = {"a|*b*,1,10,,\"tile=8x8x8,stages=2\",,one,1",
                                           "a|*b*,1,10,,\"tile=8x8x8,stages=2\",,two,1",
                                           "a|*b*,2,10", "c,3,10", "c,4,10"};
  const std::vector<std::string> after = {"c,3,10", "a|*b*,2,1.25", "c,5,10",
                                          "a|*b*,1,20,,\"tile=8x8x8,stages=3,split_k=2\""};
  const Reply reply = compare(before, after, "--plot p.svg");
  EXPECT_EQ(reply.status, 1);
  for (const char* text :
       {"On card: **1.587x**, with 1 improved, 1 neutral and 1 regressed",
        R"(| a\|\*b\* | bf16 | 2.000x | 1 | 0 | 1 |)",
        R"(| 10.00 | 20.00 | 0.500x | 1.0% | split\_k none to 2, stages 2 to 3 |)",
        "| 8.000x | 1.0% | the same |", "| 4x64x64 bf16 | old |", "| 5x64x64 bf16 | new |"}) {
    EXPECT_THAT(reply.out, HasSubstr(text));
  }
  EXPECT_THAT(read("p.svg"), HasSubstr("3x64x64 bf16</title>"));
}

TEST_F(Compare, AWrongResultIsARegression) {
  const Reply reply = compare({"g,1,10"}, {"g,1,,,,FALSE"});
  EXPECT_EQ(reply.status, 1);
  EXPECT_EQ(json::parse(reply.out)["wrong"].size(), 1);
}

TEST_F(Compare, ReadsWhatBenchWroteAndASpreadsheetSaved) {
  write("s.csv", "m,n,k,width,channels,filters,kernel\n8,8,8\n,,,8,8,8,3\n");
  ASSERT_EQ(gemmloom("bench s.csv --emulate -o r.csv").status, 0);
  expect_refusal("compare r.csv r.csv", "the emulator have no times");

  write("typed.csv",
        "My run\r\nFormat_Version;M;N;K;Width;Channels;Filters;Kernel;Time_us\r\n"
        "1;;;;8;8;8;3;2,5\r\n\r\n1;8;8;8;;;;;5\r\n");
  // Gives the emulator's rows a time.
  const std::string timed =
      R"(awk -F, -v OFS=, 'NR == 1 { sub(",time_us,", ",x,"); print "time_us," $0 }
                                                 NR > 1 { print "5," $0 }' r.csv >t.csv; exec "$@")";
  const json products =
      json::parse(gemmloom("compare t.csv typed.csv --json", timed).out)["products"];
  ASSERT_EQ(products.size(), 2);
  EXPECT_THAT(products[0]["product"], HasSubstr("conv"));
  EXPECT_EQ(products[0]["speedup"], 2);
  EXPECT_EQ(products[1]["speedup"], 1);
}

TEST_F(Compare, TheManualsReportLeavesNoRowOut) {
  const auto report = [&] {
    return gemmloom("", "exec '" GEMMLOOM_BINARY_DIR "/bench/report' r.csv p.svg");
  };
  const std::string results =
      "format_version,device,group,m,n,k,time_us,verified,peer,peer_time_us\n"
      "1,card,g,1000,1000,1000,4,true,cublas,5\n";
  write("r.csv", results);
  EXPECT_EQ(report().status, 0);
  EXPECT_THAT(read("p.svg"), HasSubstr("1000x1000x1000 bf16"));
  EXPECT_THAT(read("p.svg"), HasSubstr("Over cublas, on card"));
  write("r.csv", results + "1,card,g,7,1000,1000,2,true,cublas,3");
  EXPECT_EQ(report().status, 0);
  EXPECT_THAT(read("p.svg"), HasSubstr("M, for N = 1000 and K = 1000"));
  for (const char* row : {"1,card,g,8,8,8,4,false,cublas,5", "1,card,g,8,8,8,4,true,cublas,"}) {
    write("r.csv", results + row);
    EXPECT_THAT(report().err, HasSubstr("r.csv:3: the row is wrong, or was not timed"));
  }
}

TEST_F(Compare, NamesBadInput) {
  write("s.csv", "m,n,k\n1,1,1\n");
  expect_refusal("compare s.csv s.csv", "s.csv:2: format_version");
  expect_refusal("compare s.csv", "new is required");
  EXPECT_THAT(compare({"g,1,fast"}, {"g,1,1"}).err, HasSubstr("old.csv:2: time_us must be"));
  EXPECT_THAT(compare({"g,1,1"}, {"g,1,0"}).err, HasSubstr("new.csv:2: time_us cannot be 0"));
  EXPECT_THAT(compare({"g,1,1"}, {"g,2,1"}).err, HasSubstr("no product has a time in both"));
}

}  // namespace
}  // namespace gemmloom
