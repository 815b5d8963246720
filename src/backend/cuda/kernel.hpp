// A cubin, loaded into one context.
#pragma once

#include "backend/cuda/context.hpp"
#include "backend/gpu.hpp"

namespace gemmloom::cuda {

inline CUlaunchAttribute cluster_of(int size) {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {static_cast<unsigned>(size), 1, 1};
  return attribute;
}

inline CUlaunchAttribute dependent_launch() {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  return attribute;
}

/// Its code is never unloaded, since a captured graph may refer to it.
class GpuKernel final : public Kernel {
 public:
  GpuKernel(const Context& context, const Chip& chip, const KernelSource& source)
      : context_(context), name_(source.name), starts_early_(chip.compute_capability >= 90) {
    const Binary binary = jit::compile_for_gpu(source, chip);
    footprint_ = footprint_on(chip, binary, name_);
    context_.enter();
    const RelaxedCapture relaxed;
    // Asking for the context's own handle loads the code now, not in the first launch.
    GEMMLOOM_CU(cuKernelGetFunction, &function_,
                reinterpret_cast<CUkernel>(load_function(binary, name_)));
    GEMMLOOM_CU(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                footprint_.shared_bytes);
    GEMMLOOM_CU(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }

  void launch(const Launch& launch) const override {
    if (launch.workgroups == 0) return;
    context_.enter();
    CUlaunchConfig config = grid_of(launch.workgroups);
    config.hStream = static_cast<CUstream>(launch.stream);
    std::array<CUlaunchAttribute, 2> attributes{};
    if (launch.cluster_size > 1) attributes[config.numAttrs++] = cluster_of(launch.cluster_size);
    if (starts_early_ && launch.may_start_early) attributes[config.numAttrs++] = dependent_launch();
    config.attrs = attributes.data();

    void* params = const_cast<std::byte*>(launch.params.data());
    const CUresult result = GEMMLOOM_DRIVER(cuLaunchKernelEx)(&config, function_, &params, nullptr);
    if (result != CUDA_SUCCESS) {
      fail_call(result,
                fmt::format("launching {} on {} workgroups of {} threads, in clusters of {},",
                            name_, launch.workgroups, footprint_.threads, launch.cluster_size));
    }
  }

  /// How many clusters of `size` workgroups the GPU can hold at once. Needs sm_90.
  [[nodiscard]] int resident_clusters(int size) const {
    CUlaunchConfig config = grid_of(size);
    CUlaunchAttribute cluster = cluster_of(size);
    config.attrs = &cluster;
    config.numAttrs = 1;
    int clusters = 0;
    const CUresult result =
        GEMMLOOM_DRIVER(cuOccupancyMaxActiveClusters)(&clusters, function_, &config);
    // A slice of a GPU may be too small for the larger clusters.
    if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
    check(result, "cuOccupancyMaxActiveClusters");
    return clusters;
  }

 private:
  [[nodiscard]] CUlaunchConfig grid_of(int workgroups) const {
    CUlaunchConfig config{};
    config.gridDimX = workgroups;
    config.blockDimX = footprint_.threads;
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
    config.sharedMemBytes = footprint_.shared_bytes;
    return config;
  }

  Context context_;
  std::string name_;
  bool starts_early_;
  detail::Footprint footprint_{};
  CUfunction function_ = nullptr;
};

}  // namespace gemmloom::cuda
