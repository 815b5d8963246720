// Faults that only streams, graphs and dependent launch can show.
#include "support/streams.hpp"

#include "support/device_matrix.hpp"

namespace gemmloom::tests {
namespace {

using Streams = StreamsTest;

TEST_F(Streams, TwoOfThemRunStreamKAtOnce) {
  const DeviceMatrix weight(4096, 16384, 1);
  const DeviceMatrix x[2] = {{128, 16384, 2}, {128, 16384, 3}};
  const DeviceMatrix y[2] = {{128, 4096}, {128, 4096}};
  const auto run = [&](int i, CUstream stream) {
    matmul(x[i].view(), weight.transposed(), y[i].view(),
           {.alpha = 0.3, .config = "stream_k=1", .stream = stream});
  };
  run(0, nullptr);
  run(1, nullptr);
  const std::vector<std::uint16_t> alone[2] = {y[0].bits(), y[1].bits()};
  CUstream streams[2] = {new_stream(), new_stream()};
  for (int batch = 0; batch < 20; ++batch) {
    for (const DeviceMatrix& output : y) output.fill_with_nan();
    for (int round = 0; round < 200; ++round) run(round % 2, streams[round % 2]);
    ASSERT_TRUE(y[0].bits() == alone[0] && y[1].bits() == alone[1]) << batch;
  }
}

// Each product reads what the one before it wrote, and overwrites what that one read.
TEST_F(Streams, AProductWaitsForTheOneBeforeIt) {
  const DeviceMatrix weight(1024, 1024, 1);
  CUstream stream = new_stream();
  for (const char* config : {"", "stream_k=1", "reduction=cluster,split_k=2,cluster=2x1",
                             "reduction=launch,split_k=4", "pipeline=async"}) {
    const auto chain = [&](bool synchronized) {
      const DeviceMatrix x[2] = {{32, 1024, 2}, {32, 1024, 3}};
      const Plan plan(x[0].view(), weight.transposed(), x[1].view(), {.config = config});
      const Memory workspace = device.allocate(plan.workspace_bytes() + 1);
      const auto queue = [&] {
        for (int round = 0; round < 1000; ++round) {
          plan.run({.a = x[round % 2].view().data,
                    .b = weight.view().data,
                    .d = x[1 - round % 2].view().data,
                    .alpha = 0.0217},
                   stream, workspace.get());
          if (synchronized) device.synchronize();
        }
      };
      if (synchronized) {
        queue();
      } else {
        GEMMLOOM_CU(cuGraphLaunch, capture(stream, queue), stream);
      }
      return x[0].bits();
    };
    const std::vector<std::uint16_t> expected = chain(true);
    const int exponent = expected[0] >> 7 & 0xff;
    ASSERT_TRUE(exponent > 0 && exponent < 0xff) << "the chain must neither vanish nor overflow";
    EXPECT_TRUE(chain(false) == expected) << config;
  }
}

TEST_F(Streams, AGraphOutlivesTheGrowthOfTheWorkspace) {
  // No other test has this shape, so it is first met, and compiled, during the capture.
  const DeviceMatrix a(77, 2051, 1), b(2051, 130, 2), d(77, 130), expected(77, 130);
  CUstream stream = new_stream();
  CUgraphExec graph = capture(stream, [&] {
    matmul(a.view(), b.view(), d.view(),
           {.config = "reduction=workspace,split_k=3", .stream = stream});
  });
  const DeviceMatrix large(2049, 4099, 3), product(2049, 2049);
  matmul(large.view(), large.transposed(), product.view(), {.stream = stream});
  matmul(a.view(), b.view(), expected.view());
  const DeviceMatrix bystander(1024, 1024, 4);
  const std::vector<std::uint16_t> before = bystander.bits();

  for (int replay = 0; replay < 3; ++replay) {
    d.fill_with_nan();
    GEMMLOOM_CU(cuGraphLaunch, graph, stream);
    EXPECT_EQ(d.bits(), expected.bits());
  }
  EXPECT_TRUE(bystander.bits() == before);
}

}  // namespace
}  // namespace gemmloom::tests
