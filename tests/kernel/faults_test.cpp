// Kinds of fault that users met in other GEMM libraries, scaled down for the emulator.
#include <sys/mman.h>

#include "backend/emulator/device.hpp"
#include "support/device_matrix.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

TEST(Faults, TinyAndOddShapesAreNeitherRefusedNorWrong) {
  const auto f16 = [](const char* layout, int m, int n, int k) {
    return make_product(with_shape({{"dtype", "f16"}, {"layout", layout}}, m, n, k));
  };
  const Fields layer = {{"dtype", "f16"}, {"bias", "1"}, {"activation", "relu"}};
  expect_right({make_product(with_shape(layer, 1, 105, 107)), f16("rr", 128, 1024, 3),
                f16("rr", 1024, 128, 1), f16("cc", 128, 1024, 3), f16("cc", 1024, 128, 1),
                f16("cr", 128, 1024, 133), f16("rc", 1, 1, 1), f16("rc", 0, 5, 5),
                f16("rc", 5, 0, 5), f16("rc", 5, 5, 0)});
}

TEST(Faults, StreamKWorksWithTinyMInALargeCluster) {
  const int size = nvidia_device().emulated() ? 512 : 8192;
  expect_right({make_product(with_shape({{"layout", "rcc"}}, 8, size, size),
                             "tile=128x128x64,cluster=4x1,stream_k=1,swap=0", nvidia_device())},
               nvidia_device());
}

TEST(Faults, AnyOperandMayBeOneElementOff) {
  std::vector<Product> products;
  for (const char* offset :
       {"a_offset", "b_offset", "c_offset", "d_offset", "bias_offset", "residual_offset"}) {
    products.push_back(make_product(with_shape(
        {{"dtype", "f16"}, {"beta", "1"}, {"bias", "1"}, {"residual", "1"}, {offset, "1"}}, 128,
        128, 128)));
  }
  expect_right(products);
}

TEST(Faults, EachWayOfSplittingKIsRight) {
  std::vector<Product> products;
  for (const char* request :
       {"reduction=cluster,split_k=3,tile=64x16x64",
        "reduction=cluster,split_k=2,tile=128x256x64,cluster=2x1", "reduction=workspace,split_k=5",
        "reduction=launch,split_k=19", "stream_k=2,sms=5,tile=64x64x64",
        "pipeline=memory,stages=1,stream_k=1,sms=7",
        "pipeline=memory,stages=1,reduction=launch,split_k=4"}) {
    products.push_back(
        make_product(with_shape({{"beta", "2"}}, 150, 136, 1400), request, nvidia_device()));
  }
  expect_right(products, nvidia_device());
}

TEST(WideFaults, EveryCandidateOfATinyProductIsRight) {
  const Fields fields = with_shape({{"out_dtype", "f32"}}, 16, 32, 32);
  std::vector<Product> products;
  // These are all that the selector can pick; the other pipelines run only when asked for.
  for (const Candidate& candidate :
       rank_configs(tools::parse_workload(fields).problem, open_device().chip())) {
    if (products.empty() ||
        candidate.config.spec.instruction == products[0].config.spec.instruction) {
      products.push_back(make_product(fields, candidate.config));
    }
  }
  expect_right(products);
}

TEST(Faults, CIsNotReadWhenBetaIsZero) {
  const DeviceMatrix a(136, 72, 1), b(72, 200, 2), c(136, 200), d(136, 200), plain(136, 200);
  c.fill_with_nan();
  matmul(a.view(), b.view(), plain.view());
  matmul(a.view(), b.view(), d.view(), {.beta = 0, .c = c.view()});
  EXPECT_EQ(d.bits(), plain.bits());

  d.fill_with_nan();
  const Plan reads_c(a.view(), b.view(), d.view(),
                     {.beta = 1, .c = c.view(), .config = "split_k=1,stream_k=0"});
  reads_c.run({a.view().data, b.view().data, c.view().data, d.view().data, 1, 0});
  EXPECT_EQ(d.bits(), plain.bits());
}

TEST(Faults, OffsetsPassFourGigabytes) {
  constexpr std::int64_t stride = std::int64_t{3} << 30;  // elements, so 6 GiB
  static constexpr std::size_t bytes = 2 * stride + (1 << 20);
  // Host pages that are never touched cost nothing.
  Device& device = open_device();
  const auto reserve = [&] {
    if (!device.emulated()) return device.allocate(bytes);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return Memory(static_cast<std::byte*>(pages), [](std::byte* first) { munmap(first, bytes); });
  };
  const Memory far_a = reserve(), far_d = reserve();
  const DeviceMatrix a(2, 64, 1), b(64, 64, 2), expected(2, 64), found(2, 64);
  const auto row = [](const DeviceMatrix& matrix, int index) {
    return static_cast<std::byte*>(matrix.view().data) + 128 * index;
  };
  matmul(a.view(), b.view(), expected.view());
  for (int i = 0; i < 2; ++i) device.copy(far_a.get() + 2 * stride * i, row(a, i), 128);

  for (const char* config : {"swap=0,tile=64x64x64", "pipeline=memory"}) {
    for (const View far : {View{nullptr, DType::bf16, 2, 64, stride, 1},
                           View{nullptr, DType::bf16, 1, 64, 64, 1, 2, stride}}) {
      View from = far, to = far;
      from.data = far_a.get();
      to.data = far_d.get();
      for (int i = 0; i < 2; ++i) device.fill(far_d.get() + 2 * stride * i, 0xff, 128);
      matmul(from, b.view(), to, {.config = config});
      device.synchronize();
      for (int i = 0; i < 2; ++i) device.copy(row(found, i), far_d.get() + 2 * stride * i, 128);
      EXPECT_EQ(found.bits(), expected.bits()) << config << " batch " << far.batch;
    }
  }
}

TEST(Faults, AmdBuffersServeOnlyWhatTheyCanReach) {
  Device& device = open_device("mi300x", true);
  const auto spec_for = [&](const char* lda) {
    return make_product(with_shape({{"lda", lda}}, 64, 64, 64), "swap=0,tile=64x64x32", device)
        .config.spec;
  };
  EXPECT_TRUE(spec_for("16777208").buffer_loads);
  EXPECT_FALSE(spec_for("16777216").buffer_loads);  // 64 lines span 2 GiB

  std::vector<Product> products;
  for (const char* request : {"pipeline=pingpong", "pipeline=direct_b"}) {
    for (const char* layout : {"rc", "cr"}) {
      products.push_back(
          make_product(with_shape({{"layout", layout}}, 72, 40, 104), request, device));
      products.back().config.spec.buffer_loads = false;
    }
  }
  // The pitch of a single line may be anything.
  for (const std::int64_t pitch : {std::int64_t{0}, max_extent}) {
    products.push_back(make_product(with_shape({}, 1, 40, 104), "pipeline=async", device));
    products.back().workload.problem.a.row_stride = pitch;
  }
  expect_right(products, device);
}

TEST(Faults, BitsDependOnNeitherTheOrderOfClustersNorTheWorkspace) {
  const Workload workload = tools::parse_workload(with_shape({{"out_dtype", "f32"}}, 70, 64, 1400));
  const Chip chip = find_chip("h100");
  const Config config =
      choose_config(workload.problem, chip, "tile=64x64x64,cluster=1x1,swap=0,stream_k=1,sms=9");
  std::vector<std::byte> first, workspace;
  for (unsigned seed = 1; seed <= 6; ++seed) {
    const auto device = emulator::make_device(chip, {.shuffle_seed = seed});
    const LaunchPlan plan(*device, workload.problem, config);
    const tools::Fixture fixture(*device, workload);
    tools::prepare(fixture, tools::Pass::random);
    workspace.resize(plan.workspace_bytes(), std::byte{1});  // later runs inherit its contents
    plan.run(fixture.operands(), nullptr, workspace.data());
    const std::span<std::byte> d = fixture.buffer(tools::Role::d);
    if (first.empty()) first.assign(d.begin(), d.end());
    EXPECT_TRUE(std::ranges::equal(d, first)) << seed;
    EXPECT_EQ(tools::verify(fixture, tools::multiply_with(plan)).failure, "") << seed;
  }
}

}  // namespace
}  // namespace gemmloom::tests
