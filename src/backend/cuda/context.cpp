#include "backend/cuda/context.hpp"

#include <fmt/core.h>

#include <array>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom::cuda {
namespace {

bool start_driver() {
  if (driver_library().absent()) return false;
  try {
    const CUresult result = GEMMLOOM_DRIVER(cuInit)(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) return false;
    check(result, "cuInit");
    return true;
  } catch (const Error& error) {
    throw Error(fmt::format("the NVIDIA driver is broken: {}. Repair it, or ask for the emulator",
                            error.what()));
  }
}

CUcontext first_primary_context() {
  CUdevice gpu = 0;
  GEMMLOOM_CU(cuDeviceGet, &gpu, 0);
  CUcontext context = nullptr;
  GEMMLOOM_CU(cuDevicePrimaryCtxRetain, &context, gpu);
  return context;
}

CUcontext current_handle() {
  CUcontext context = nullptr;
  GEMMLOOM_CU(cuCtxGetCurrent, &context);
  return context;
}

}  // namespace

bool gpu_present() {
  static const bool present = start_driver();
  return present;
}

Context Context::current() {
  Context context;
  context.handle_ = current_handle();
  if (context.handle_ == nullptr) {
    context.handle_ = first_primary_context();
    GEMMLOOM_CU(cuCtxSetCurrent, context.handle_);
  }
  GEMMLOOM_CU(cuCtxGetId, context.handle_, &context.id_);
  GEMMLOOM_CU(cuCtxGetDevice, &context.gpu_);
  return context;
}

void Context::enter() const {
  CUcontext found = current_handle();
  if (found == handle_) return;
  if (found != nullptr) {
    throw Error(fmt::format(
        "this plan was made in a context of GPU {}, but another context is current, on GPU {}",
        gpu_, current().gpu_));
  }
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
