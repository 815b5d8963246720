#include "backend/cuda/driver.hpp"

#include "backend/gpu.hpp"

namespace gemmloom::cuda {

const SharedLibrary& driver_library() {
  // The versioned name belongs to the driver: the toolkit's libcuda.so is a stub for linking.
  static const SharedLibrary library{"libcuda.so.1"};
  return library;
}

void fail_call(CUresult result, std::string_view call) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (GEMMLOOM_DRIVER(cuGetErrorName)(result, &name) != CUDA_SUCCESS ||
      GEMMLOOM_DRIVER(cuGetErrorString)(result, &meaning) != CUDA_SUCCESS)
    fail("{} failed with CUDA error {}", call, static_cast<int>(result));
  fail("{} failed: {} ({})", call, meaning, name);
}

void check_allocation(CUresult result, std::size_t bytes) {
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return check(result, "allocating GPU memory");
  std::size_t free = 0;
  std::size_t total = 0;
  GEMMLOOM_CU(cuMemGetInfo, &free, &total);
  fail_out_of_memory(bytes, free, total);
}

CUfunction load_function(const Binary& binary, const std::string& name) {
  CUlibrary library = nullptr;
  GEMMLOOM_CU(cuLibraryLoadData, &library, binary.image.data(), nullptr, nullptr, 0, nullptr,
              nullptr, 0);
  CUkernel kernel = nullptr;
  GEMMLOOM_CU(cuLibraryGetKernel, &kernel, library, name.c_str());
  return reinterpret_cast<CUfunction>(kernel);
}

}  // namespace gemmloom::cuda
