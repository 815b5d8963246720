// An eager call borrows from a pool in stream order. The driver then hands a stream the same memory
// again, lends it to no work that could overlap, and leaves none behind with a destroyed stream.
//
// A captured call cannot do that: it would put allocation nodes in the caller's graph, which then
// could not be cloned or nested. It gets plain memory that the graph owns.
#include "backend/cuda/workspace.hpp"

#include <bit>
#include <limits>
#include <memory>

namespace gemmloom::cuda {
namespace {

struct Capture {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
};

Capture capture_of(CUstream stream) {
  Capture capture;
#if CUDA_VERSION >= 13000
  GEMMLOOM_CU(cuStreamGetCaptureInfo, stream, &capture.status, &capture.id, &capture.graph, nullptr,
              nullptr, nullptr);
#else
  GEMMLOOM_CU(cuStreamGetCaptureInfo, stream, &capture.status, &capture.id, &capture.graph, nullptr,
              nullptr);
#endif
  if (capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "capturing a graph");
  }
  return capture;
}

}  // namespace

void Workspaces::lend(std::size_t bytes, CUstream stream, const std::function<void(void*)>& use) {
  if (bytes == 0) return use(nullptr);
  const Capture capture = capture_of(stream);
  const RelaxedCapture relaxed;
  if (capture.status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    const Lane lane{capture.id, stream, std::this_thread::get_id()};
    return use(pointer_to(for_graph(bytes, lane, capture.graph)));
  }
  CUdeviceptr address = 0;
  check_allocation(GEMMLOOM_DRIVER(cuMemAllocFromPoolAsync)(&address, bytes, pool(), stream),
                   bytes);
  const auto give_back = [stream](std::byte* memory) {
    GEMMLOOM_DRIVER(cuMemFreeAsync)(address_of(memory), stream);
  };
  const std::unique_ptr<std::byte, decltype(give_back)> memory(pointer_to(address), give_back);
  use(memory.get());
}

CUmemoryPool Workspaces::pool() {
  const std::lock_guard lock(mutex_);
  if (pool_ != nullptr) return pool_;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu_;
  GEMMLOOM_CU(cuMemPoolCreate, &pool_, &properties);
  // By default a pool shrinks at each synchronisation, and makes streams wait for each other.
  cuuint64_t keep_bytes = std::numeric_limits<cuuint64_t>::max();
  GEMMLOOM_CU(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_bytes);
  int never = 0;
  GEMMLOOM_CU(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
              &never);
  return pool_;
}

CUdeviceptr Workspaces::for_graph(std::size_t bytes, const Lane& lane, CUgraph graph) {
  const std::lock_guard lock(mutex_);
  for (const Block& block : blocks_) {
    if (block.taken && block.lane == lane && block.bytes >= bytes) return block.address;
  }
  Block& block = idle_block(bytes);
  // The driver calls this on a thread of its own, once no instance of the graph can run again.
  const CUhostFn release = [](void* held) { static_cast<Block*>(held)->taken = false; };
  CUuserObject claim = nullptr;
  GEMMLOOM_CU(cuUserObjectCreate, &claim, &block, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  GEMMLOOM_CU(cuGraphRetainUserObject, graph, claim, 1, CU_GRAPH_USER_OBJECT_MOVE);
  block.taken = true;
  block.lane = lane;
  return block.address;
}

/// Blocks are reused and never freed, because cuMemFree waits for the GPU. Sizes are powers of two,
/// so that a graph whose calls keep growing takes few blocks.
Workspaces::Block& Workspaces::idle_block(std::size_t bytes) {
  constexpr std::size_t beyond_any_gpu = std::size_t{1} << 62;
  if (bytes < beyond_any_gpu) bytes = std::bit_ceil(bytes);
  for (Block& block : blocks_) {
    if (!block.taken && block.bytes == bytes) return block;
  }
  CUdeviceptr address = 0;
  check_allocation(GEMMLOOM_DRIVER(cuMemAlloc)(&address, bytes), bytes);
  Block& block = blocks_.emplace_back();
  block.address = address;
  block.bytes = bytes;
  return block;
}

}  // namespace gemmloom::cuda
