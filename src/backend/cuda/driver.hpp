// The CUDA driver, opened at run time and declared by its own header.
#pragma once

#include <cuda.h>

#include "jit/compile.hpp"
#include "support/shared_library.hpp"

/// Any driver function, unchecked: GEMMLOOM_DRIVER(cuEventQuery)(event).
#define GEMMLOOM_DRIVER(function) GEMMLOOM_IMPORT(::gemmloom::cuda::driver_library(), function)

/// For one whose name in the newest header means a version that CUDA 12.0's driver lacks.
#define GEMMLOOM_DRIVER_AS(Pointer, name) \
  GEMMLOOM_IMPORT_AS(::gemmloom::cuda::driver_library(), Pointer, name)
/// Calls a driver function, and throws an Error if it fails: GEMMLOOM_CU(cuEventCreate, &event, 0).
#define GEMMLOOM_CU(function, ...) \
  ::gemmloom::cuda::check(GEMMLOOM_DRIVER(function)(__VA_ARGS__), #function)
#include "backend/device.hpp"

namespace gemmloom::cuda {

const SharedLibrary& driver_library();

[[noreturn]] void fail_call(CUresult result, std::string_view call);

inline void check(CUresult result, std::string_view call) {
  if (result != CUDA_SUCCESS) fail_call(result, call);
}

/// As `check`, but running out of memory gets a message with the sizes.
void check_allocation(CUresult result, std::size_t bytes);

/// Lets this thread load code and allocate while a graph is being captured, here or elsewhere.
class RelaxedCapture {
 public:
  RelaxedCapture() { GEMMLOOM_CU(cuThreadExchangeStreamCaptureMode, &mode_); }
  ~RelaxedCapture() { GEMMLOOM_DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline std::byte* pointer_to(CUdeviceptr address) { return std::bit_cast<std::byte*>(address); }

/// The `extern "C"` kernel `name` of a cubin, which stays loaded for good. It runs in the context
/// of the stream that it is launched on.
CUfunction load_function(const Binary& binary, const std::string& name);

detail::TensorMap encode_tensor_map(const TensorShape& shape, const void* first);

}  // namespace gemmloom::cuda
