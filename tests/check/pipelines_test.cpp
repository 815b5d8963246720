// Every pipeline is clean, needs each of its barriers, and fails the check without any one sync.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>

#include "check/subjects.hpp"

namespace gemmloom::check {
namespace {

std::vector<Case> portable(std::string_view rest, const Fields& fields = {}) {
  std::vector<Case> cases;
  cases.reserve(std::size(portable_schedules));
  for (const char* pipeline : portable_schedules) {
    cases.push_back({fmt::format("pipeline={},{}", pipeline, rest), fields});
  }
  return cases;
}

std::vector<Case> specialized(std::initializer_list<const char*> requests,
                              const Fields& fields = {}) {
  std::vector<Case> cases;
  for (const char* request : requests) {
    cases.push_back({fmt::format("pipeline=specialized,swap=0,{}", request), fields});
  }
  return cases;
}

constexpr std::string_view small_tile = "tile=64x64x64,waves=2x2,swap=0,reduction=none";

TEST(Mutants, OfPortablePipelinesAreCaught) {
  for_each_clean(portable(small_tile), expect_every_mutant_caught);
}

TEST(Mutants, OfTheSpecializedPipelineAreCaught) {
  for_each_clean(
      specialized({"tile=128x192x64,waves=8x1,stages=2,cluster=1x1,reduction=none",
                   "tile=192x128x64,waves=12x1,stages=3,cluster=1x1,reduction=none",
                   "tile=64x64x64,consumers=cooperative,stages=2,cluster=2x2,reduction=none",
                   "tile=64x64x64,consumers=alternating,stages=3,cluster=1x2,reduction=none"}),
      expect_every_mutant_caught);
}

TEST(Barriers, Tf32InRegistersHasNoRace) {
  for_each_clean(specialized({"tile=128x64x32,waves=8x1,stages=2,cluster=1x2,reduction=none"},
                             {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "cc"}}),
                 expect_no_needless_barrier);
}

TEST(Mutants, OfReductionsAreCaught) {
  for_each_clean(
      specialized({"tile=128x192x64,waves=8x1,stages=2,cluster=1x1,reduction=cluster,split_k=2",
                   "tile=64x64x64,consumers=cooperative,stages=2,cluster=1x1,stream_k=1"}),
      expect_every_mutant_caught);
}

TEST(Barriers, EachPipelineHasTheNumberThatItPromises) {
  const std::map<detail::PipelineKind, double> per_pipeline{
      {detail::PipelineKind::specialized, 0}, {detail::PipelineKind::memory, 2},
      {detail::PipelineKind::compute, 2},     {detail::PipelineKind::pingpong, 1},
      {detail::PipelineKind::async, 1},       {detail::PipelineKind::direct_b, 1},
      {detail::PipelineKind::staggered, 4},  // two for each slice

      {detail::PipelineKind::wave_groups, 3}};  // two, one of them counted at each team's line
  std::vector<Case> cases = portable(small_tile);
  cases.push_back({"pipeline=specialized,tile=64x64x64,stages=2,reduction=launch"});
  for_each_clean(cases, [&](const Subject& subject, const Report& report) {
    const detail::Spec& spec = subject.config.spec;
    const BarrierReport review = review_barriers(subject, report);
    EXPECT_THAT(review.needless, testing::IsEmpty());
    EXPECT_EQ(per_k_tile(review.safety), per_pipeline.at(spec.pipeline));
    EXPECT_EQ(review.pacing.empty(), spec.scheduler == detail::Scheduler::intrawave);
  });
}

TEST(WideCheck, PortablePipelinesInEveryTypeLayoutAndReduction) {
  for (const std::vector<Case>& cases : {
           portable("tile=128x64x32,waves=4x2,stream_k=1", {{"layout", "crc"}, {"beta", "1"}}),
           portable("tile=32x32x16,waves=2x2,reduction=launch,swap=1", {{"dtype", "f32"}}),
           portable("tile=64x32x16,store=direct,reduction=none",
                    {{"dtype", "f64"}, {"layout", "rr"}}),
           portable("tile=32x64x32,reduction=workspace",
                    {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "cc"}, {"n", "511"}}),
       }) {
    for_each_clean(cases, expect_no_needless_barrier);
  }
}

TEST(WideCheck, EveryDepth) {
  std::vector<Case> cases{{fmt::format("pipeline=direct_b,preshuffle=1,{}", small_tile)}};
  for (int stages = 2; stages <= 8; ++stages) {
    for (const char* pipeline :
         {"memory,scheduler=intrawave", "memory,scheduler=interwave", "async"}) {
      cases.push_back(
          {fmt::format("pipeline={},stages={},tile=64x64x32,reduction=none", pipeline, stages)});
    }
  }
  for_each_clean(cases, expect_every_mutant_caught);
}

TEST(WideCheck, SpecializedInEveryClusterAndReduction) {
  for (const Fields& fields :
       {Fields{}, Fields{{"layout", "crc"}, {"out_dtype", "f32"}, {"beta", "1"}}}) {
    for_each_clean(specialized({"tile=128x256x64,waves=8x1,cluster=2x1,reduction=none",
                                "tile=192x80x64,waves=12x1,cluster=1x1,stream_k=1",
                                "tile=256x128x64,waves=8x1,cluster=2x4,stages=2,reduction=none",
                                "tile=128x176x64,consumers=alternating,cluster=2x1,stream_k=1",
                                "tile=64x64x64,consumers=alternating,stages=2,reduction=launch",
                                "tile=64x16x64,cluster=1x1,reduction=cluster,split_k=8",
                                "tile=128x128x64,cluster=1x2,reduction=cluster,split_k=3",
                                "tile=128x64x128,store=staged,reduction=workspace",
                                "tile=64x32x64,stages=5,store=direct,reduction=none"},
                               fields),
                   expect_no_needless_barrier);
  }
}

TEST(WideCheck, WhatTheSelectorChooses) {
  std::vector<Case> cases;
  for (const char* chip : {"h100", "a100"}) {
    for (const char* m : {"1", "16", "128", "1000", "8192"}) {
      cases.push_back({"", {{"m", m}, {"n", "4096"}, {"k", "8192"}}, chip});
    }
  }
  for_each_clean(cases, expect_no_needless_barrier);
}

}  // namespace
}  // namespace gemmloom::check
