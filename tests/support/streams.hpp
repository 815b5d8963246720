// Streams and graphs that last as long as a test. The test is skipped with no NVIDIA GPU.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "backend/cuda/driver.hpp"
#include "backend/device.hpp"

namespace gemmloom::tests {

class StreamsTest : public testing::Test {
 protected:
  void SetUp() override {
    if (device.emulated() || is_amd(device.chip().target)) GTEST_SKIP() << "no NVIDIA GPU";
  }
  void TearDown() override {
    destroy_graphs();
    for (CUstream stream : streams_) GEMMLOOM_CU(cuStreamDestroy, stream);
  }

  void destroy_graphs() {
    for (CUgraphExec graph : graphs_) GEMMLOOM_CU(cuGraphExecDestroy, graph);
    graphs_.clear();
  }

  CUstream new_stream() {
    GEMMLOOM_CU(cuStreamCreate, &streams_.emplace_back(), CU_STREAM_NON_BLOCKING);
    return streams_.back();
  }

  /// In the strictest mode. Only the instance is kept, so it alone must keep its memory alive.
  CUgraphExec capture(CUstream stream, const std::function<void()>& work) {
    GEMMLOOM_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    EXPECT_NO_THROW(work());
    CUgraph graph = nullptr;
    GEMMLOOM_CU(cuStreamEndCapture, stream, &graph);
    GEMMLOOM_CU(cuGraphInstantiateWithFlags, &graphs_.emplace_back(), graph, 0);
    GEMMLOOM_CU(cuGraphDestroy, graph);
    return graphs_.back();
  }

  Device& device = open_device();

 private:
  std::vector<CUstream> streams_;
  std::vector<CUgraphExec> graphs_;
};

}  // namespace gemmloom::tests
