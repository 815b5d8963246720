// The HIP runtime, opened at run time.
#pragma once

#include "backend/hip/api.hpp"
#include "jit/compile.hpp"
#include "support/shared_library.hpp"

/// Any function of api.hpp: GEMMLOOM_HIP_UNCHECKED(hipFree)(memory).
#define GEMMLOOM_HIP_UNCHECKED(function) GEMMLOOM_IMPORT(::gemmloom::hip::library(), function)

/// Calls a function, and throws an Error if it fails: GEMMLOOM_HIP(hipEventCreate, &event).
#define GEMMLOOM_HIP(function, ...) \
  ::gemmloom::hip::check(GEMMLOOM_HIP_UNCHECKED(function)(__VA_ARGS__), #function)
#include "backend/workspace.hpp"

namespace gemmloom::hip {

const SharedLibrary& library();

[[noreturn]] void fail_call(hipError_t result, std::string_view call);

inline void check(hipError_t result, std::string_view call) {
  if (result != hipSuccess) fail_call(result, call);
}

/// As `check`, but running out of memory gets a message with the sizes.
void check_allocation(hipError_t result, std::size_t bytes);

/// Lets this thread load code and allocate while a graph is being captured, here or elsewhere.
class RelaxedCapture {
 public:
  RelaxedCapture() { GEMMLOOM_HIP(hipThreadExchangeStreamCaptureMode, &mode_); }
  ~RelaxedCapture() { GEMMLOOM_HIP_UNCHECKED(hipThreadExchangeStreamCaptureMode)(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
};

/// Makes `gpu` the thread's current GPU for a while.
class OnGpu {
 public:
  explicit OnGpu(int gpu) : gpu_(gpu) {
    GEMMLOOM_HIP(hipGetDevice, &before_);
    if (before_ != gpu_) GEMMLOOM_HIP(hipSetDevice, gpu_);
  }
  ~OnGpu() {
    if (before_ != gpu_) GEMMLOOM_HIP_UNCHECKED(hipSetDevice)(before_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;

 private:
  int gpu_;
  int before_ = 0;
};

/// The `extern "C"` kernel `name` of a code object, which stays loaded on the current GPU for good.
hipFunction_t load_function(const Binary& binary, const std::string& name);

std::unique_ptr<Workspaces> make_workspaces(int gpu);

}  // namespace gemmloom::hip
