// A cubin, loaded into one context.
#pragma once

#include <string>

#include "backend/cuda/context.hpp"
#include "backend/device.hpp"

namespace gemmloom::cuda {

/// Its code is never unloaded, since a captured graph may refer to it.
class GpuKernel final : public Kernel {
 public:
  GpuKernel(const Context& context, const Chip& chip, const KernelSource& source);

  void launch(const Launch& launch) const override;
  /// How many clusters of `size` workgroups the GPU can hold at once. Needs sm_90.
  [[nodiscard]] int resident_clusters(int size) const;

 private:
  [[nodiscard]] CUlaunchConfig grid_of(int workgroups) const;

  Context context_;
  std::string name_;
  bool starts_early_;
  detail::Footprint footprint_{};
  CUfunction function_ = nullptr;
};

}  // namespace gemmloom::cuda
