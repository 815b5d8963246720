// A captured call borrows too, which gives its graph allocation nodes. A graph cannot own memory in
// another way: not every ROCm 6 holds its user objects until its last launch has ended.
#include "backend/hip/library.hpp"

namespace gemmloom::hip {
namespace {

class HipWorkspaces final : public Workspaces {
 public:
  explicit HipWorkspaces(int gpu) : gpu_(gpu) {}

 private:
  void* make_pool() override {
    const hipMemPoolProps properties{.allocType = hipMemAllocationTypePinned,
                                     .location = {hipMemLocationTypeDevice, gpu_}};
    hipMemPool_t pool = nullptr;
    GEMMLOOM_HIP(hipMemPoolCreate, &pool, &properties);
    std::uint64_t keep_bytes = kept_bytes;
    GEMMLOOM_HIP(hipMemPoolSetAttribute, pool, hipMemPoolAttrReleaseThreshold, &keep_bytes);
    int never = 0;
    GEMMLOOM_HIP(hipMemPoolSetAttribute, pool, hipMemPoolReuseAllowInternalDependencies, &never);
    return pool;
  }

  void* borrow(void* pool, std::size_t bytes, void* stream) override {
    void* memory = nullptr;
    check_allocation(
        GEMMLOOM_HIP_UNCHECKED(hipMallocFromPoolAsync)(
            &memory, bytes, static_cast<hipMemPool_t>(pool), static_cast<hipStream_t>(stream)),
        bytes);
    // Some versions report success when the pool cannot grow.
    if (memory == nullptr) check_allocation(hipErrorOutOfMemory, bytes);
    return memory;
  }

  void give_back(void* memory, void* stream) override {
    GEMMLOOM_HIP_UNCHECKED(hipFreeAsync)(memory, static_cast<hipStream_t>(stream));
  }

  void trim(void* pool) override {
    GEMMLOOM_HIP(hipMemPoolTrimTo, static_cast<hipMemPool_t>(pool), 0);
  }

  int gpu_;
};

}  // namespace

std::unique_ptr<Workspaces> make_workspaces(int gpu) {
  return std::make_unique<HipWorkspaces>(gpu);
}

}  // namespace gemmloom::hip
