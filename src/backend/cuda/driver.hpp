// The CUDA driver, opened at run time and declared by its own header.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "jit/compile.hpp"
#include "support/shared_library.hpp"

/// Any driver function, unchecked: GEMMLOOM_DRIVER(cuEventQuery)(event).
#define GEMMLOOM_DRIVER(function) GEMMLOOM_IMPORT(::gemmloom::cuda::driver_library(), function)

/// Calls a driver function, and throws an Error if it fails: GEMMLOOM_CU(cuEventCreate, &event, 0).
#define GEMMLOOM_CU(function, ...) \
  ::gemmloom::cuda::check(GEMMLOOM_DRIVER(function)(__VA_ARGS__), #function)

namespace gemmloom::cuda {

const SharedLibrary& driver_library();

[[noreturn]] void fail(CUresult result, std::string_view call);

inline void check(CUresult result, std::string_view call) {
  if (result != CUDA_SUCCESS) fail(result, call);
}

/// The `extern "C"` kernel `name` of a cubin, which stays loaded for good. It runs in the context
/// of the stream that it is launched on.
CUfunction load_function(const Binary& binary, const std::string& name);

}  // namespace gemmloom::cuda
