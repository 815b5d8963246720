// Scratch memory for calls that bring none. Nothing here waits for the GPU.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "backend/cuda/driver.hpp"

namespace gemmloom::cuda {

/// Must outlive every graph that captures its memory.
class Workspaces {
 public:
  explicit Workspaces(CUdevice gpu) : gpu_(gpu) {}

  /// As Device::with_workspace.
  void lend(std::size_t bytes, CUstream stream, const std::function<void(void*)>& use);

 private:
  /// Calls in one lane run one after another, so they can share memory.
  struct Lane {
    cuuint64_t capture = 0;
    CUstream stream = nullptr;
    /// Two threads' launches may interleave, and the per-thread stream has one handle for all.
    std::thread::id thread;
    bool operator==(const Lane&) const = default;
  };
  /// Memory that belongs to one graph, until the graph and all its instances are gone.
  struct Block {
    CUdeviceptr address = 0;
    std::size_t bytes = 0;
    Lane lane;
    std::atomic<bool> taken = false;
  };

  CUmemoryPool pool();
  CUdeviceptr for_graph(std::size_t bytes, const Lane& lane, CUgraph graph);
  Block& idle_block(std::size_t bytes);

  CUdevice gpu_;
  std::mutex mutex_;
  CUmemoryPool pool_ = nullptr;
  std::list<Block> blocks_;
};

}  // namespace gemmloom::cuda
