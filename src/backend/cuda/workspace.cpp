// A captured call gets memory that its graph owns. Borrowing would put allocation nodes in the
// caller's graph, which then could not be cloned or nested.
#include "backend/cuda/context.hpp"

#include <cudaTypedefs.h>
#include <list>
#include <thread>

namespace gemmloom::cuda {
namespace {

class CudaWorkspaces final : public Workspaces {
 public:
  explicit CudaWorkspaces(const Context& context) : context_(context) {}

 private:
  /// Calls in one lane run one after another, so they can share memory.
  struct Lane {
    cuuint64_t capture = 0;
    void* stream = nullptr;
    /// Two threads' launches may interleave, and the per-thread stream has one handle for all.
    std::thread::id thread;

    bool operator==(const Lane&) const = default;
  };

  struct Block {
    void* memory = nullptr;
    std::size_t bytes = 0;
    Lane lane;
  };

  void* make_pool() override {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = context_.gpu();
    CUmemoryPool pool = nullptr;
    GEMMLOOM_CU(cuMemPoolCreate, &pool, &properties);
    cuuint64_t keep_bytes = kept_bytes;
    GEMMLOOM_CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_bytes);
    int never = 0;
    GEMMLOOM_CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                &never);
    return pool;
  }

  void* borrow(void* pool, std::size_t bytes, void* stream) override {
    CUdeviceptr address = 0;
    check_allocation(
        GEMMLOOM_DRIVER(cuMemAllocFromPoolAsync)(&address, bytes, static_cast<CUmemoryPool>(pool),
                                                 static_cast<CUstream>(stream)),
        bytes);
    return pointer_to(address);
  }

  void give_back(void* memory, void* stream) override {
    GEMMLOOM_DRIVER(cuMemFreeAsync)(address_of(memory), static_cast<CUstream>(stream));
  }

  void trim(void* pool) override {
    GEMMLOOM_CU(cuMemPoolTrimTo, static_cast<CUmemoryPool>(pool), 0);
  }

  void* for_graph(std::size_t bytes, void* stream) override {
    const std::optional<Capture> capture = Capture::of(stream);
    if (!capture) return nullptr;
    const Lane lane{capture->id, stream, std::this_thread::get_id()};
    const std::lock_guard lock(mutex_);
    for (const Block& block : blocks_) {
      if (block.lane == lane && block.bytes >= bytes) return block.memory;
    }
    // So that a graph whose calls keep growing takes few blocks.
    if (bytes < kept_bytes) bytes = std::bit_ceil(bytes);
    if (idle_stream_ == nullptr) GEMMLOOM_CU(cuStreamCreate, &idle_stream_, CU_STREAM_NON_BLOCKING);
    const auto block =
        blocks_.insert(blocks_.end(), {borrow(pool(), bytes, idle_stream_), bytes, lane});
    GEMMLOOM_CU(cuStreamSynchronize, idle_stream_);
    // The driver's own thread may not call the driver.
    capture->after_graph([this, block] { std::thread([this, block] { free(block); }).detach(); });
    return block->memory;
  }

  /// Nothing is checked: the context may be gone, and its memory with it.
  void free(std::list<Block>::iterator block) {
    const std::lock_guard lock(mutex_);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (GEMMLOOM_DRIVER(cuCtxSetCurrent)(context_.handle()) == CUDA_SUCCESS &&
        GEMMLOOM_DRIVER(cuThreadExchangeStreamCaptureMode)(&mode) == CUDA_SUCCESS) {
      give_back(block->memory, idle_stream_);
      GEMMLOOM_DRIVER(cuStreamSynchronize)(idle_stream_);  // which is when the pool shrinks
    }
    blocks_.erase(block);
  }

  Context context_;
  std::mutex mutex_;
  std::list<Block> blocks_;
  CUstream idle_stream_ = nullptr;  // it runs no work, so waiting for it takes no time
};

}  // namespace

std::unique_ptr<Workspaces> make_workspaces(const Context& context) {
  return std::make_unique<CudaWorkspaces>(context);
}

std::optional<Capture> Capture::of(void* stream) {
  const auto get_info =
      GEMMLOOM_DRIVER_AS(PFN_cuStreamGetCaptureInfo_v11030, "cuStreamGetCaptureInfo_v2");
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Capture capture;
  check(get_info(static_cast<CUstream>(stream), &status, &capture.id, &capture.graph, nullptr,
                 nullptr),
        "asking what a stream captures");
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    fail_call(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "capturing a graph");
  }
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(capture) : std::nullopt;
}

void Capture::after_graph(std::function<void()> release) const {
  using Release = std::function<void()>;
  const CUhostFn call = [](void* held) {
    (*std::unique_ptr<Release>(static_cast<Release*>(held)))();
  };
  CUuserObject claim = nullptr;
  GEMMLOOM_CU(cuUserObjectCreate, &claim, new Release(std::move(release)), call, 1,
              CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  GEMMLOOM_CU(cuGraphRetainUserObject, graph, claim, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

}  // namespace gemmloom::cuda
