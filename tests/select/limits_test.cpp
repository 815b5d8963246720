// Options::max_sms and Options::batch_invariant.
#include <gmock/gmock.h>

#include <set>

#include "plan/launch_plan.hpp"
#include "select/pipelines.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using tools::Role;

constexpr Limits invariant{.batch_invariant = true};

Workload workload_of(std::int64_t m, std::int64_t n, std::int64_t k, const Fields& fields = {}) {
  return tools::parse_workload(with_shape(fields, m, n, k));
}

/// Passes everything on to the default device, and notes each launch.
class Watched final : public Device {
 public:
  std::vector<Launch> launches;

  Watched() : Device(open_device().chip()) {}

  [[nodiscard]] bool emulated() const override { return real_.emulated(); }
  [[nodiscard]] std::string name() const override { return real_.name(); }
  std::shared_ptr<const Kernel> load(const KernelSource& source) override {
    return std::make_shared<Noting>(real_.load(source), launches);
  }
  [[nodiscard]] detail::TensorMap map_tensor(const TensorShape& shape,
                                             const void* first) const override {
    return real_.map_tensor(shape, first);
  }
  void require_reachable(const void* pointer, std::string_view what, void* stream) const override {
    real_.require_reachable(pointer, what, stream);
  }
  void with_workspace(std::size_t bytes, void* stream,
                      const std::function<void(void*)>& use) override {
    real_.with_workspace(bytes, stream, use);
  }
  Memory allocate(std::size_t bytes) override { return real_.allocate(bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override { real_.copy(to, from, bytes); }
  void fill(void* to, std::uint8_t byte, std::size_t bytes) override {
    real_.fill(to, byte, bytes);
  }
  void synchronize() override { real_.synchronize(); }

 private:
  struct Noting final : Kernel {
    std::shared_ptr<const Kernel> real;
    std::vector<Launch>& launches;

    Noting(std::shared_ptr<const Kernel> kernel, std::vector<Launch>& into)
        : real(std::move(kernel)), launches(into) {}
    void launch(const Launch& launch) const override {
      launches.push_back(launch);
      real->launch(launch);
    }
  };

  Device& real_ = open_device();
};

TEST(MaxSms, CapsEveryLaunchAndStaysRight) {
  static Watched device;  // the table of plans keeps its address
  const Workload workload = workload_of(150, 140, 301, {{"beta", "1"}});
  const tools::Fixture fixture(open_device(), workload);
  for (const char* config : {"", "reduction=launch,split_k=2"}) {
    device.launches.clear();
    const LaunchPlan plan = plan_for(device, workload.problem, {.config = config, .max_sms = 3});
    EXPECT_EQ(tools::verify(fixture, tools::multiply_with(plan)).failure, "") << config;
    // Two passes, each with two copies, the product, and perhaps the sum.
    EXPECT_GE(device.launches.size(), *config != 0 ? 8 : 6);
    for (const Launch& launch : device.launches) {
      EXPECT_LE(launch.workgroups, 3) << config;
      EXPECT_FALSE(launch.may_start_early);
    }
  }
}

TEST(MaxSms, MoreThanTheChipHasMeansAll) {
  const Problem problem = workload_of(4096, 4096, 4096).problem;
  for (const char* name : {"h100", "a100", "mi300x"}) {
    const Chip chip = find_chip(name);
    EXPECT_TRUE(choose_config(problem, chip, "", {.max_sms = 100000}) ==
                choose_config(problem, chip));
    EXPECT_EQ(choose_config(problem, chip, "", {.max_sms = 1}).sms, 1);
    EXPECT_EQ(choose_config(problem, chip, "sms=4", {.max_sms = 8}).sms, 4);
  }
}

TEST(Limits, AContradictionIsRefusedWithTheReason) {
  const auto refuses = [](const char* config, Limits limits, const char* reason) {
    const Problem problem = workload_of(512, 512, 4096).problem;
    EXPECT_THAT([&] { choose_config(problem, find_chip("h100"), config, limits); },
                ThrowsMessage<InvalidArgument>(HasSubstr(reason)));
  };
  refuses("", {.max_sms = -1}, "max_sms is -1");
  refuses("sms=9", {.max_sms = 8}, "sms=9 contradicts max_sms=8");
  refuses("cluster=2x1", {.max_sms = 1}, "with max_sms=1");
  refuses("split_k=2", invariant, "split_k splits K");
  refuses("stream_k=1", invariant, "stream_k splits K");
  refuses("reduction=cluster", invariant, "a reduction splits K");
  refuses("pipeline=wave_groups", invariant, "wave_groups splits K");
  refuses("scheduler=interwave", invariant, "batch_invariant");
}

std::vector<Fields> every_arithmetic() {
  return {{{"dtype", "bf16"}, {"out_dtype", "f32"}, {"alpha", "0.3"}, {"beta", "0.7"}},
          {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "cc"}},
          {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "rr"}},
          {{"dtype", "f16"}, {"layout", "cr"}},
          {{"dtype", "f32"}, {"alpha", "0.3"}, {"beta", "0.7"}},
          {{"dtype", "f64"}}};
}

TEST(BatchInvariant, EveryCandidateSumsInOneOrder) {
  for (const char* name : {"h100", "a100", "mi300x", "mi355x", "rx9070xt", "rx6900xt"}) {
    for (const Fields& fields : every_arithmetic()) {
      std::set<std::tuple<detail::Instruction, int, int, std::int64_t>> orders;
      for (const int m : {1, 2, 17, 300, 4096}) {
        const Problem problem = workload_of(m, 256, 8200, fields).problem;
        for (const Candidate& candidate : rank_configs(problem, find_chip(name), "", invariant)) {
          const detail::Spec& spec = candidate.config.spec;
          ASSERT_EQ(spec.reduction, detail::Reduction::none);
          ASSERT_NE(spec.pipeline, detail::PipelineKind::wave_groups);
          orders.emplace(spec.instruction, spec.mma_rows, spec.mma_k,
                         detail::round_up<std::int64_t>(problem.k, spec.tile_k));
        }
      }
      EXPECT_EQ(orders.size(), 1) << name << " " << fields.at("dtype");
    }
  }
}

/// Multiplies the first M rows of one A for each M, and counts the different first rows of D.
std::size_t versions_of_row_0(Device& device, const Workload& tallest,
                              const std::vector<int>& heights, const Options& options) {
  const auto plan_of = [&](std::size_t i) {
    Problem problem = tallest.problem;
    problem.m = heights[i];
    return plan_for(device, problem, options);
  };
  jit::parallel_for(heights.size(), plan_of);

  const tools::Fixture fixture(device, tallest);
  EXPECT_EQ(tools::verify(fixture, tools::multiply_with(plan_of(heights.size() - 1))).failure, "");
  const View d = fixture.view(Role::d);
  std::string row(d.columns * element_bytes(d.dtype), 0);
  std::set<std::string> versions;
  for (std::size_t i = 0; i < heights.size(); ++i) {
    device.fill(d.data, static_cast<std::uint8_t>(i), row.size());
    tools::multiply_with(plan_of(i))(fixture.operands());
    device.copy(row.data(), d.data, row.size());
    versions.insert(row);
  }
  return versions.size();
}

TEST(BatchInvariant, Row0KeepsItsBitsOnTheEmulator) {
  Device& device = open_device("h100", true);
  const std::vector<Fields> all = every_arithmetic();
  for (const Fields& fields : {all[0], all[1]}) {
    EXPECT_EQ(versions_of_row_0(device, workload_of(72, 32, 2056, fields), {1, 72},
                                {.batch_invariant = true}),
              1)
        << fields.at("dtype");
  }
  EXPECT_EQ(versions_of_row_0(device, workload_of(72, 32, 2056, all[1]), {1, 72}, {}), 2);
}

TEST(WideBatchInvariant, Row0KeepsItsBitsOnEachEmulatedFamily) {
  for (const char* chip : {"h100", "a100", "mi355x", "rx6900xt"}) {
    for (const Fields& fields : every_arithmetic()) {
      EXPECT_EQ(versions_of_row_0(open_device(chip, true), workload_of(136, 40, 1003, fields),
                                  {1, 136}, {.batch_invariant = true}),
                1)
          << chip << " " << fields.at("dtype");
    }
  }
}

TEST(BatchInvariant, Row0KeepsItsBitsOnAGpu) {
  Device& device = open_device();
  if (device.emulated()) GTEST_SKIP() << "no GPU";
  const std::vector<int> heights = {1,   2,   7,   8,   16,  17,   32,   48,   64,   65,  100,
                                    128, 200, 256, 384, 512, 1000, 1024, 2048, 3000, 4096};
  const std::vector<Fields> all = every_arithmetic();
  for (std::size_t i = 0; i < all.size(); ++i) {
    EXPECT_EQ(versions_of_row_0(device, workload_of(4096, 1024, 4096, all[i]), heights,
                                {.batch_invariant = true}),
              1)
        << "arithmetic " << i;
  }
  EXPECT_GT(versions_of_row_0(device, workload_of(4096, 1024, 4096, all[0]), {1, 64, 4096}, {}), 1);
}

}  // namespace
}  // namespace gemmloom::tests
