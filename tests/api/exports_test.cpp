// The shared library, as users link it.
#include <gmock/gmock.h>

#include <sstream>

#include "gemmloom/gemmloom.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace gemmloom::tests {
namespace {

using testing::ContainsRegex;

const std::string library = GEMMLOOM_BINARY_DIR "/libgemmloom.so";

std::vector<std::string> lines_from(const std::string& tool, std::vector<std::string> arguments) {
  const ProgramResult result = run_program(find_program(tool).value_or(tool), std::move(arguments));
  EXPECT_EQ(result.status, 0) << result.output;
  std::vector<std::string> lines;
  std::istringstream output(result.output);
  for (std::string line; std::getline(output, line);) lines.push_back(line);
  return lines;
}

TEST(SharedLibrary, ExportsOnlyThePublicInterface) {
  const auto symbols = lines_from("nm", {"--dynamic", "--defined-only", "--demangle", library});
  EXPECT_THAT(
      symbols,
      testing::Each(ContainsRegex(
          R"( gemmloom_(matmul|format_named|precompile|last_error|release_memory|plan_\w+|(de)?quantize|preshuffle(d_bytes)?)$|)"
          R"( gemmloom_(matmul_list|moe|einsum|conv(_(input|weight)_grad)?)$|)"
          R"( gemmloom::(matmul_list|moe|einsum|conv(_(input|weight)_grad)?)\(|)"
          R"( gemmloom::(format_named|precompile|release_memory|(de)?quantize|preshuffle(d_bytes)?)\(|)"
          R"( gemmloom::(matmul\(|Plan::~?\w+(\[abi:\w+\])?\(|(Error|InvalidArgument)($|::)))")));
  for (const char* needed :
       {"gemmloom_matmul", "gemmloom_plan_run", "gemmloom_matmul_list", "gemmloom_moe",
        "gemmloom_einsum", "gemmloom_conv_input_grad", "gemmloom::matmul_list", "gemmloom::moe",
        "gemmloom::einsum", "gemmloom::conv_weight_grad", "gemmloom::matmul", "gemmloom::Plan::run",
        "gemmloom_precompile", "gemmloom::format_named", "typeinfo for gemmloom::Error"}) {
    EXPECT_THAT(symbols, testing::Contains(testing::HasSubstr(needed)));
  }
}

TEST(SharedLibrary, NeedsOnlyTheCAndCxxRuntimes) {
  auto needed = lines_from("readelf", {"--dynamic", library});
  std::erase_if(needed, [](const auto& line) { return line.find("(NEEDED)") == line.npos; });
  EXPECT_FALSE(needed.empty());
  EXPECT_THAT(needed, testing::Each(ContainsRegex(R"(\[(lib(c|m|gcc_s|stdc\+\+)\.so|ld-linux))")));
}

// Programs hold these structs themselves. When one changes, raise SOVERSION with it.
TEST(SharedLibrary, IsNamedForTheLayoutOfItsCxxStructs) {
  EXPECT_THAT(lines_from("readelf", {"--dynamic", library}),
              testing::Contains(ContainsRegex(R"(SONAME.*\[libgemmloom\.so\.3\])")));
  EXPECT_EQ(sizeof(View), 64U);
  EXPECT_EQ(sizeof(Options), 1288U);
  EXPECT_EQ(sizeof(Operands), 232U);
  EXPECT_EQ(sizeof(Plan), 16U);
}

TEST(SharedLibrary, IsUnderTenMegabytesStripped) {
  const TemporaryFolder folder;
  const auto stripped = folder.path() / "stripped.so";
  lines_from("strip", {"-o", stripped, library});
  EXPECT_LT(file_size(stripped), 10'000'000U);
}

}  // namespace
}  // namespace gemmloom::tests
