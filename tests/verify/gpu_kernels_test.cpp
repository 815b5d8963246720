// Runs the text of verification's GPU kernels on the CPU, with a thread for each of the GPU's.
#include <gtest/gtest.h>

#include <barrier>
#include <thread>

#include "cli/describe.hpp"
#include "verify/coded_product.hpp"
#include "verify/elements.hpp"

namespace {

struct Dimensions {
  unsigned x = 0;
};
// NOLINTBEGIN: CUDA's names
thread_local Dimensions threadIdx, blockIdx, gridDim;
std::barrier<> block_barrier(gemmloom::tools::plain::block_threads);
void __syncthreads() { block_barrier.arrive_and_wait(); }
#define __shared__ static
// NOLINTEND

}  // namespace

#include "verify/gpu_kernels.hpp"

namespace gemmloom::tools {
namespace {

using plain::Format;
using plain::Tally;

/// Blocks run one after another, so that they can share the static "shared" memory.
template <class Task>
Tally launch(void (*kernel)(const Task&, Tally*), const Task& task) {
  constexpr unsigned blocks = 3;
  std::vector<Tally> tallies(blocks);
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < plain::block_threads; ++thread) {
    threads.emplace_back([&, thread] {
      threadIdx.x = thread;
      gridDim.x = blocks;
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        kernel(task, tallies.data());
        __syncthreads();
      }
    });
  }
  threads.clear();
  return sum_of(tallies);
}

template <Format Input, bool PlainFactors = true>
void expect_agreement_with_the_cpu(const std::string& line) {
  SCOPED_TRACE(line);
  const Fixture fixture(open_device({}, true), workload_of(line));
  for (const Pass pass : {Pass::exact, Pass::random}) {
    prepare(fixture, pass);
    (PlainFactors ? HostProduct{}.on(fixture) : CodedProduct{}.on(fixture))(fixture.operands());
    const plain::Comparison task = comparison_of(fixture, pass);
    const plain::Matrix& d = task.d;
    d.store(d.offset(d.batch - 1, d.rows - 1, d.columns - 1), 1e4);
    d.store(d.offset(d.batch - 1, d.rows - 1, 1), 1e4);

    const Tally tally = launch(plain::compare_kernel<Input, PlainFactors>, task);
    EXPECT_EQ(tally.wrong, 2);
    EXPECT_EQ(tally.index, d.count() - d.columns + 1);
    EXPECT_LE(tally.excess, tally.allowed);
    EXPECT_NEAR(tally.reference / cpu_workbench()->compare(task).reference, 1, 1e-6);
  }
}

TEST(GpuKernelsOnCpu, ComparisonAgreesWithTheCpuReference) {
  expect_agreement_with_the_cpu<Format::bf16>("m=130 n=131 k=19 batch=2 broadcast=b beta=2");
  expect_agreement_with_the_cpu<Format::f16>("m=9 n=129 k=290 dtype=f16 layout=crc lda=11");
  expect_agreement_with_the_cpu<Format::f32>("m=70 n=5 k=33 dtype=f32 layout=rr a_offset=1");
  expect_agreement_with_the_cpu<Format::f64>("m=129 n=70 k=11 dtype=f64 layout=cc alpha=-2");
  expect_agreement_with_the_cpu<Format::bf16>("m=3 n=4 k=0 beta=1");
  expect_agreement_with_the_cpu<Format::f32>(
      "m=9 n=130 k=5 batch=2 dtype=f32 bias=1 activation=gelu residual=1");
}

TEST(GpuKernelsOnCpu, DecodingComparisonAgreesWithTheCpuReference) {
  for (const char* line :
       {"m=130 n=9 k=37 dtype=fp8_e4m3 a_block=1x16 b_block=8x16 layout=cr batch=2",
        "m=3 n=262 k=19 b_dtype=int4 b_block=1x8 zero_points=1 group_index=1 gate=halves bias=1",
        "m=3 n=8 k=5 gate=interleaved activation=silu out_dtype=fp8_e4m3 d_block=1x2 "
        "scale_rule=given"}) {
    expect_agreement_with_the_cpu<Format::f32, false>(line);
  }
}

TEST(GpuKernelsOnCpu, ComparisonFollowsGroupsAndGatheredRows) {
  const auto expect_agreement = [](auto kernel, const char* line) {
    SCOPED_TRACE(line);
    const Fixture fixture(open_device({}, true), workload_of(line));
    prepare(fixture, Pass::exact);
    HostProduct{}.on(fixture)(fixture.operands());
    const plain::Comparison task = comparison_of(fixture, Pass::exact);
    task.d.store(task.d.offset(2, 4, 1), 1e4);
    const Tally tally = launch(kernel, task);
    EXPECT_EQ(tally.wrong, 1);
    EXPECT_EQ(tally.reference, cpu_workbench()->compare(task).reference);
  };
  const auto plain_factors = plain::compare_kernel<Format::bf16>;
  expect_agreement(plain_factors, "m=140 n=5 k=9 routing=3/0/131");
  expect_agreement(plain_factors, "m=9 n=5 k=9 routing=3/0/7 grouping=masked");
  expect_agreement(plain_factors, "m=9 n=5 k=290 routing=3/0/270 grouping=depth layout=cr");
  expect_agreement(plain::compare_kernel<Format::f32, false>, "m=9 n=5 k=9 routing=3/0/5 gather=4");
}

TEST(GpuKernelsOnCpu, FillingAndScanningAgreeWithTheCpu) {
  std::vector<plain::Word> ours(2000, plain::poison_word);
  std::vector<plain::Word> theirs = ours;
  plain::Filling filling{{&ours[7], Format::f64, 2, 20, 30, 900, 40, 1}, plain::Data::normal, 5};
  launch(plain::fill_kernel, filling);
  filling.matrix.first = &theirs[7];
  cpu_workbench()->fill(filling);
  EXPECT_EQ(ours, theirs);

  const Tally tally = launch(plain::scan_kernel, plain::Scan{ours.data(), 2000});
  EXPECT_EQ(tally.wrong, 2 * 20 * 30);
  EXPECT_EQ(tally.index, 7);
}

}  // namespace
}  // namespace gemmloom::tools
