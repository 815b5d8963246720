// NVRTC once never finished some pipelines with some windows. Each compile here has a time limit.
#include <fmt/format.h>

#include <atomic>

#include "cli/command_line.hpp"
#include "jit/compile.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

/// Says how many of them the selector accepted.
int compile_in_time(const std::vector<std::string>& products) {
  std::atomic<int> accepted = 0;
  jit::parallel_for(products.size(), [&](std::size_t i) {
    TemporaryFolder folder;
    std::vector<std::string> words{"60", GEMMLOOM_COMMAND, "precompile",
                                   folder.add("s.csv", "name\nx\n"), "-q"};
    std::istringstream line(products[i]);
    for (std::string word; line >> word;) words.push_back(word);
    const ProgramResult result = run_program(find_program("timeout").value(), words);
    if (result.status == 2 && result.output.find("cannot run this product") != std::string::npos)
      return;
    EXPECT_EQ(result.status, 0) << products[i] << ": " << result.output;
    ++accepted;
  });
  return accepted;
}

TEST(Windows, ThoseOfSmallConvolutionsCompile) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  const std::string layer = " --channels 16 --filters 32 --kernel 1 --stride 2";
  EXPECT_EQ(compile_in_time({"--chip h100 --dtype f32 --batch 64 --height 32 --width 32" + layer,
                             "--chip a100 --batch 8 --height 112 --width 112" + layer}),
            2);
}

TEST(WideWindows, EveryPipelineCompilesWithEach) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  const std::string layer = "--batch 8 --width 32 --channels 16 --filters 32 --kernel 3 --stride 2";
  const std::string windows[] = {
      "-m 512 -n 64 -k 64",
      "-m 512 -n 64 -k 64 --gather 300",
      "-m 512 -n 64 -k 128 --gather 300 --experts 4 --gate halves --b-dtype int4 --b-block 1x64",
      "-m 64 -n 64 -k 512 --experts 4 --grouping depth --layout cr",
      layer,
      layer + " --height 32 --op conv_input_grad",
      layer + " --height 8 --depth 8 --op conv_weight_grad"};
  // A lane loads one vector of the first tile, and several of the last.
  const char* const variants[] = {
      ",tile=32x32x32 --chip a100", ",tile=32x32x16 --chip h100 --dtype f32",
      ",tile=32x32x8 --chip h100 --dtype f64", ",tile=128x64x64,swap=0 --chip h100"};
  std::vector<std::string> products;
  for (const PipelineEntry& pipeline : pipelines) {
    for (const std::string& window : windows) {
      for (const std::string_view variant : variants) {
        if (window.find("int4") != std::string::npos && variant.ends_with("f64")) continue;
        products.push_back(
            fmt::format("{} --config pipeline={}{}", window, pipeline.name, variant));
      }
    }
  }
  EXPECT_GT(compile_in_time(products), std::ssize(products) / 2);
}

}  // namespace
}  // namespace gemmloom
