#include "jit/compiler.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "jit/compilers.hpp"
#include "support/process.hpp"

namespace gemmloom::tests {
namespace {

namespace fs = std::filesystem;

/// How many of `count` processes, started together, return true from `body`.
int successes_among(int count, const std::function<bool(int)>& body) {
  std::array<int, 2> gate{};
  EXPECT_EQ(pipe(gate.data()), 0);
  std::vector<pid_t> children;
  for (int rank = 0; rank < count; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    close(gate[1]);
    try {
      char nothing = 0;
      _exit(read(gate[0], &nothing, 1) == 0 && body(rank) ? 0 : 1);
    } catch (...) {
      _exit(1);
    }
  }
  close(gate[0]);
  close(gate[1]);
  return static_cast<int>(std::ranges::count_if(children, [](pid_t child) {
    int status = 1;
    return waitpid(child, &status, 0) == child && status == 0;
  }));
}

using SharedCache = WithEachCompiler;
GEMMLOOM_WITH_EACH_COMPILER(SharedCache);

TEST_P(SharedCache, EightProcessesFillOneEmptyFolder) {
  const auto compiles = [](int) {
    return jit::footprint_of(compile(small_kernel())).threads == 96;
  };
  EXPECT_EQ(successes_among(8, compiles), 8);
  ASSERT_EQ(entries().size(), 1U);
  EXPECT_TRUE(jit::read_cached(entries()[0].filename()));
}

TEST_P(SharedCache, ADamagedEntryIsCompiledAgainAndRepaired) {
  compile(small_kernel());
  const fs::path entry = entries().at(0);
  fs::resize_file(entry, fs::file_size(entry) / 2);
  const Binary binary = compile(small_kernel());
  EXPECT_EQ(jit::footprint_of(binary).threads, 96);
  const Binary repaired = jit::read_cached(entry.filename()).value_or(Binary{});
  EXPECT_EQ(repaired.image, binary.image);
  EXPECT_EQ(repaired.log, binary.log);
}

TEST_P(SharedCache, WorksWithAFolderThatEvenRootCannotWrite) {
  const ScopedVariable blocked("GEMMLOOM_CACHE_DIR", folder.add("file", "kept") / "cache");
  EXPECT_EQ(jit::footprint_of(compile(small_kernel())).threads, 96);
  EXPECT_EQ(read_file(folder.path() / "file", 100), "kept");
}

using CacheEntry = WithCache;

TEST_F(CacheEntry, EveryTruncationAndEveryChangedByteIsAMiss) {
  jit::write_cached("key", {std::string("an\n\0image", 9), "a log\n"});
  ASSERT_TRUE(jit::read_cached("key"));
  const std::string good = read_file(cache / "key", 1000);
  for (std::size_t at = 0; at < good.size(); ++at) {
    replace_file(cache / "key", good.substr(0, at));
    EXPECT_FALSE(jit::read_cached("key")) << "cut at " << at;
    std::string changed = good;
    changed[at] ^= 1;
    replace_file(cache / "key", changed);
    EXPECT_FALSE(jit::read_cached("key")) << "changed at " << at;
  }
  replace_file(cache / "other", good);
  EXPECT_FALSE(jit::read_cached("other"));
}

TEST_F(CacheEntry, AFolderInItsPlaceIsAMissAndLeavesNoLitter) {
  fs::create_directories(cache / "key");
  jit::write_cached("key", {"image", ""});
  EXPECT_FALSE(jit::read_cached("key"));
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(CacheEntry, AFullDiskKeepsTheOldEntry) {
  jit::write_cached("key", {"old", ""});
  const auto overfill = [](int) {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{1000, 1000};
    jit::write_cached("key",
                      {std::string(setrlimit(RLIMIT_FSIZE, &limit) == 0 ? 5000 : 1, 'x'), ""});
    return true;
  };
  EXPECT_EQ(successes_among(1, overfill), 1);
  EXPECT_EQ(jit::read_cached("key").value_or(Binary{}).image, "old");
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(CacheEntry, ReadersNeverSeeAWriteInProgress) {
  const auto write_and_read = [](int rank) {
    for (int round = 0; round < 10; ++round) {
      jit::write_cached("key", {std::string(100'000 + rank, 'x'), ""});
      if (!jit::read_cached("key")) return false;
    }
    return true;
  };
  EXPECT_EQ(successes_among(8, write_and_read), 8);
}

/// Puts a c++ on PATH that counts its runs.
class CacheKey : public WithCache {
 protected:
  CacheKey() { install_compiler("1"); }

  void install_compiler(std::string_view version) {
    const auto script = fmt::format("#!/bin/sh\n# {}\necho >>\"$0.runs\"\nexec '{}' \"$@\"\n",
                                    version, real_compiler_.string());
    fs::permissions(folder.add("bin/c++", script), fs::perms::owner_all);
  }

  bool runs_compiler(const KernelSource& source, jit::Caching caching = jit::Caching::use) {
    jit::compile_for_emulator(source, caching);
    return fs::remove(folder.path() / "bin/c++.runs");
  }

 private:
  fs::path real_compiler_ = find_program("c++").value_or("c++");
  ScopedVariable path_{"PATH", (folder.path() / "bin:").string() + std::getenv("PATH")};
};

TEST_F(CacheKey, HoldsTheTextTheHeadersAndTheCompiler) {
  KernelSource source = small_kernel();
  source.tree.pipeline_file = folder.add("mine.hpp", "// one");
  EXPECT_TRUE(runs_compiler(source));
  EXPECT_FALSE(runs_compiler(source));
  EXPECT_TRUE(runs_compiler(source, jit::Caching::bypass));

  source.text += "\n";
  EXPECT_TRUE(runs_compiler(source));
  const std::string before_edit = jit::fingerprint(source);
  folder.add("mine.hpp", "// two");
  EXPECT_NE(jit::fingerprint(source), before_edit);
  EXPECT_TRUE(runs_compiler(source));
  install_compiler("2.0");
  EXPECT_TRUE(runs_compiler(source));
  EXPECT_FALSE(runs_compiler(source));
}

TEST(Digest, DependsOnWhereThePartsDivide) {
  EXPECT_NE(jit::digest_of({"ab", "c"}), jit::digest_of({"a", "bc"}));
}

}  // namespace
}  // namespace gemmloom::tests
