// `cmake --install`, and projects that use what it leaves.
#include <gmock/gmock.h>

#include "support/files.hpp"
#include "support/process.hpp"

namespace gemmloom::tests {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string output_of(const fs::path& program, std::vector<std::string> arguments = {}) {
  const ProgramResult result = run_program(program, std::move(arguments));
  EXPECT_EQ(result.status, 0) << result.output;
  return result.output;
}

class Installed : public testing::Test {
 protected:
  void SetUp() override {
    const fs::path first_place = folder.path() / "before a move";
    output_of(GEMMLOOM_CMAKE, {"--install", GEMMLOOM_BINARY_DIR, "--prefix", first_place});
    fs::rename(first_place, prefix);
  }

  void build_project(const fs::path& source) const {
    output_of(GEMMLOOM_CMAKE,
              {"-S", source, "-B", build, "-DCMAKE_PREFIX_PATH=" + prefix.string()});
    output_of(GEMMLOOM_CMAKE, {"--build", build});
  }

  TemporaryFolder folder;
  fs::path prefix = folder.path() / "prefix";
  fs::path build = folder.path() / "build";
};

TEST_F(Installed, HoldsTheCommandAndOnlyThePublicHeaders) {
  EXPECT_THAT(output_of(prefix / "bin/gemmloom", {"configs"}), HasSubstr("pipeline="));
  const fs::path headers = prefix / "include/gemmloom";
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(headers), {}),
              testing::UnorderedElementsAre(headers / "gemmloom.h", headers / "gemmloom.hpp"));
  EXPECT_FALSE(exists(prefix / "gemmloom")) << "the Python module belongs in wheels";
}

TEST_F(Installed, ServesTheExampleProject) {
  build_project(GEMMLOOM_SOURCE_DIR "/examples/cmake_project");
  EXPECT_EQ(output_of(build / "matmul"), "58 64\n139 154\n");
  EXPECT_EQ(output_of(build / "matmul_c"), "58 64\n139 154\n");
}

TEST_F(Installed, ServesAProjectWithNoCxx) {
  const fs::path list = folder.add("c/CMakeLists.txt", R"(
    cmake_minimum_required(VERSION 3.22)
    project(only_c C)
    find_package(gemmloom REQUIRED)
    add_executable(matmul_c ")" GEMMLOOM_SOURCE_DIR R"(/examples/matmul_c.c")
    target_link_libraries(matmul_c gemmloom::gemmloom))");
  build_project(list.parent_path());
  EXPECT_EQ(output_of(build / "matmul_c"), "58 64\n139 154\n");
}

TEST(BuildFromSource, SaysWhatToInstall) {
  const TemporaryFolder folder;
  const ProgramResult result = run_program(
      GEMMLOOM_CMAKE,
      {"-S", GEMMLOOM_SOURCE_DIR, "-B", folder.path(), "-DCMAKE_FIND_ROOT_PATH=/nowhere",
       "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY", "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY"});
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.output,
              HasSubstr("apt-get install libfmt-dev libboost-dev libcli11-dev nlohmann-json3-dev"));
}

}  // namespace
}  // namespace gemmloom::tests
