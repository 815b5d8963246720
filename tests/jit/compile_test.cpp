#include <atomic>
#include <set>

#include "check/sass.hpp"
#include "jit/compilers.hpp"
#include "jit/headers.hpp"

namespace gemmloom::tests {
namespace {

namespace fs = std::filesystem;

const std::string with_pipeline = "#include \"user_pipeline.hpp\"\nusing Params = int*;";

using Compile = WithEachCompiler;
GEMMLOOM_WITH_EACH_COMPILER(Compile);

TEST_P(Compile, FindsTheFootprint) {
  const detail::Footprint footprint = jit::footprint_of(compile(
      small_kernel("\nGEMMLOOM_UNROLL for (int i = 0; i < 4; ++i) params[i] = i;"
                   "\nGEMMLOOM_NO_UNROLL for (int i = 0; i < *params; ++i) params[i] = 0;")));
  EXPECT_EQ(footprint.threads, 96);
  EXPECT_EQ(footprint.shared_bytes, 100000);
}

TEST_P(Compile, AKernelWithNoFootprintIsAnError) {
  const Binary binary = compile({"bare", "#include \"gemmloom/kernel/core/handles.hpp\"\n"});
  EXPECT_THROW(jit::footprint_of(binary), Error);
  EXPECT_THROW(jit::footprint_of({binary.image.substr(0, 100), ""}), Error);
}

TEST_P(Compile, AnErrorNamesTheUsersFileAndIsNotCached) {
  const fs::path file = folder.add("my pipeline.hpp", "\xEF\xBB\xBF\n\nint x = not_declared;");
  EXPECT_THAT(refusal(small_kernel("", with_pipeline, {.pipeline_file = file})),
              testing::AllOf(HasSubstr("not_declared"), HasSubstr(file.string()),
                             testing::ContainsRegex("pipeline.hpp[:(]3")));
  EXPECT_FALSE(fs::exists(cache));
}

TEST_P(Compile, HasNoStandardHeaders) {
  EXPECT_THAT(refusal({"standard", "#include <cstdint>\n"}), HasSubstr("cstdint"));
}

TEST_P(Compile, TakesEditedAndNewHeadersFromAKernelDir) {
  const std::string spec = "#include \"gemmloom/kernel/core/spec.hpp\"\nusing Params = int*;";
  folder.add("tree/core/spec.hpp", "#include \"gemmloom/kernel/extra/new.hpp\"");
  folder.add("tree/extra/new.hpp", "constexpr int added = 7;");
  const KernelTree tree{.kernel_dir = folder.path() / "tree/"};
  EXPECT_EQ(refusal(small_kernel("static_assert(added == 7);", spec, tree)), "it compiled");
  EXPECT_THAT(refusal(small_kernel("static_assert(added == 7);", spec)), HasSubstr("added"));
}

TEST_P(Compile, APathStaysText) {
  const fs::path file = folder.add("-a \"b\" \\ $(c) ;\n?\?/ é.hpp",
                                   "constexpr const char* file = __FILE__;\n"
                                   "constexpr int length = sizeof __FILE__ - 1;");
  const std::string check =
      "static_assert(length == " + std::to_string(file.string().size()) + ");";
  EXPECT_EQ(refusal(small_kernel(check, with_pipeline, {.pipeline_file = file})), "it compiled");
}

TEST_P(Compile, RunsOnManyThreadsAtOnce) {
  std::vector<std::string> images(4);
  jit::parallel_for(images.size(), [&](std::size_t i) {
    images[i] = compile(small_kernel("*params = " + std::to_string(i + 1) + ";")).image;
  });
  EXPECT_EQ(std::set(images.begin(), images.end()).size(), images.size());
  EXPECT_EQ(entries().size(), images.size());
}

using Tree = WithCache;

TEST_F(Tree, SitesNameTheUsersFile) {
  const fs::path file = folder.add("mine.hpp", "const char* site() { return __builtin_FILE(); }");
  const std::string body = "*params = site();";
  const std::string preamble = "#include \"user_pipeline.hpp\"\nusing Params = const char**;";
  EXPECT_THAT(
      jit::compile_for_emulator(small_kernel(body, preamble, {.pipeline_file = file})).image,
      HasSubstr(file.string() + '\0'));
}

TEST_F(Tree, TheBuiltInHeadersAreTheRepositorys) {
  const jit::Headers& built_in = jit::built_in_headers();
  const jit::Headers on_disk = jit::headers_of({GEMMLOOM_SOURCE_DIR "/include/gemmloom/kernel"});
  ASSERT_EQ(built_in.size(), on_disk.size());
  for (const jit::Header& header : built_in) {
    EXPECT_EQ(header.origin, header.name);
    EXPECT_EQ(header.text, std::ranges::find(on_disk, header.name, &jit::Header::name)->text);
  }
}

TEST_F(Tree, BadPathsAreRefused) {
  const auto refuses = [](const KernelTree& tree, const std::string& cause) {
    EXPECT_THAT([&] { jit::headers_of(tree); }, testing::ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses({.kernel_dir = folder.path() / "missing"}, "no such folder");
  refuses({.kernel_dir = GEMMLOOM_SOURCE_DIR "/include"}, "none of its headers");
  refuses({.pipeline_file = folder.path() / "missing.hpp"}, "missing.hpp: No such file");
  refuses({.pipeline_file = folder.path()}, "not a regular file");
  refuses({.pipeline_file = folder.add("huge.hpp", std::string(2 << 20, ' '))}, "over the limit");
}

TEST_F(Tree, AMissingHostCompilerIsNamed) {
  const ScopedVariable path("PATH", folder.path());
  EXPECT_THAT([] { jit::compile_for_emulator(small_kernel()); },
              testing::ThrowsMessage<Error>(HasSubstr("install g++")));
}

TEST(ParallelFor, CallsEachIndexOnceAndThrowsTheFirstFailure) {
  std::vector<std::atomic<int>> calls(1000);
  jit::parallel_for(calls.size(), [&](std::size_t i) { ++calls[i]; });
  EXPECT_TRUE(std::ranges::all_of(calls, [](int count) { return count == 1; }));
  const auto fail_from_five = [](std::size_t i) {
    if (i >= 5) throw Error(std::to_string(i));
  };
  EXPECT_THAT([&] { jit::parallel_for(100, fail_from_five); },
              testing::ThrowsMessage<Error>(testing::StrEq("5")));
}

/// Provokes each fault in the real ptxas, so that a change in its wording fails here.
class Ptxas : public WithCache {
 protected:
  void SetUp() override {
    if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  }
  static check::PtxasReport report(const std::string& bounds, const std::string& body) {
    const std::string text =
        "extern \"C\" __global__ void " + bounds + " k(float* p) {" + body + "}";
    return check::read_ptxas_report(jit::compile_for_gpu({"k", text}, Chip{}).log);
  }
};

TEST_F(Ptxas, ReportsSpillsAndStack) {
  const std::string body = R"(
    volatile float* q = p;
    float v[64];
    _Pragma("unroll") for (int i = 0; i < 64; ++i) v[i] = q[i];
    _Pragma("unroll") for (int i = 0; i < 64; ++i) q[i] = v[63 - i];)";
  const check::PtxasReport roomy = report("", body);
  EXPECT_GE(roomy.registers, 64);
  EXPECT_EQ(roomy.spill_bytes + roomy.stack_bytes, 0);
  const check::PtxasReport tight = report("__launch_bounds__(1024, 2)", body);
  EXPECT_EQ(tight.registers, 32);
  EXPECT_GE(tight.spill_bytes, 2 * 32 * 4);
  EXPECT_GE(tight.stack_bytes, 32 * 4);
}

TEST_F(Ptxas, ReportsSerializedWgmma) {
  const std::string body = R"x(
    float a = p[0], b = p[1], c = p[2], d = p[3];
    asm volatile("wgmma.fence.sync.aligned;");
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
                 "{%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(p));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    p[0] = a + b + c + d;)x";
  EXPECT_FALSE(report("", body).serialized_wgmma);
  EXPECT_TRUE(report("", body + "printf(\"a call\");").serialized_wgmma);
}

TEST_F(Ptxas, ReportsIgnoredSetmaxnreg) {
  const std::string body = "asm volatile(\"setmaxnreg.dec.sync.aligned.u32 40;\"); *p = 1;";
  EXPECT_FALSE(report("__launch_bounds__(384, 1)", body).ignored_setmaxnreg);
  EXPECT_TRUE(report("", body).ignored_setmaxnreg);
}

TEST_F(Ptxas, CompilesForTheChip) {
  const Chip ampere{.target = detail::Target::sm_80, .compute_capability = 86};
  EXPECT_THAT(jit::compile_for_gpu(small_kernel(), Chip{}).log, HasSubstr("'sm_90a'"));
  EXPECT_THAT(jit::compile_for_gpu(small_kernel(), ampere).log, HasSubstr("'sm_86'"));
}

TEST(PtxasLog, WithNoReportIsAnError) { EXPECT_THROW(check::read_ptxas_report(""), Error); }

}  // namespace
}  // namespace gemmloom::tests
