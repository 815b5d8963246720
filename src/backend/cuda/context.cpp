#include "backend/cuda/context.hpp"

#include <pthread.h>

#include "support/memo.hpp"

namespace gemmloom::cuda {
namespace {

/// CUDA does not survive a fork.
bool forked = false;

bool start_driver() {
  if (driver_library().absent()) return false;
  try {
    const CUresult result = GEMMLOOM_DRIVER(cuInit)(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) return false;
    // What the driver answers where another library started it in the parent.
    forked = result == CUDA_ERROR_NOT_INITIALIZED;
    if (!forked) check(result, "cuInit");
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return true;
  } catch (const Error& error) {
    fail("the NVIDIA driver is broken: {}. Repair it, or ask for the emulator", error.what());
  }
}

CUcontext primary_context(int ordinal) {
  static auto& retained = *new Memo<int, CUcontext>;
  return retained.get(ordinal, [&] {
    CUdevice gpu = 0;
    GEMMLOOM_CU(cuDeviceGet, &gpu, ordinal);
    CUcontext context = nullptr;
    GEMMLOOM_CU(cuDevicePrimaryCtxRetain, &context, gpu);
    return context;
  });
}

CUcontext current_handle() {
  CUcontext context = nullptr;
  GEMMLOOM_CU(cuCtxGetCurrent, &context);
  return context;
}

}  // namespace

bool gpu_present() {
  static const bool present = start_driver();
  if (forked)
    fail(
        "CUDA was started before this process forked, so it cannot be used here: start child "
        "processes with spawn, or fork before the first use of a GPU");
  return present;
}

OnGpu::OnGpu(int ordinal) {
  CUdevice gpu = -1;
  if (current_handle() != nullptr) GEMMLOOM_CU(cuCtxGetDevice, &gpu);
  if (gpu == ordinal) return;
  GEMMLOOM_CU(cuCtxPushCurrent, primary_context(ordinal));
  pushed_ = true;
}

OnGpu::~OnGpu() {
  CUcontext popped = nullptr;
  if (pushed_) GEMMLOOM_DRIVER(cuCtxPopCurrent)(&popped);
}

Context Context::current() {
  Context context;
  context.handle_ = current_handle();
  if (context.handle_ == nullptr) {
    context.handle_ = primary_context(0);
    GEMMLOOM_CU(cuCtxSetCurrent, context.handle_);
  }
  GEMMLOOM_CU(cuCtxGetId, context.handle_, &context.id_);
  GEMMLOOM_CU(cuCtxGetDevice, &context.gpu_);
  return context;
}

void Context::enter() const {
  CUcontext found = current_handle();
  if (found == handle_) return;
  if (found != nullptr)
    fail("this plan was made in a context of GPU {}, but another context is current, on GPU {}",
         gpu_, current().gpu_);
  GEMMLOOM_CU(cuCtxSetCurrent, handle_);
}

std::string Context::gpu_name() const {
  std::array<char, 256> name{};
  GEMMLOOM_CU(cuDeviceGetName, name.data(), static_cast<int>(name.size()), gpu_);
  return name.data();
}

int Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  GEMMLOOM_CU(cuDeviceGetAttribute, &value, which, gpu_);
  return value;
}

}  // namespace gemmloom::cuda
