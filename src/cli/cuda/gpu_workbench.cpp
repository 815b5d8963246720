#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "backend/cuda/driver.hpp"
#include "cli/verify/tiles.hpp"
#include "cli/verify/workbench.hpp"
#include "verification_text.hpp"

namespace gemmloom::cli {
namespace {

using plain::Index;
using plain::Tally;

KernelSource source_of(const std::string& name, std::string_view body, std::string_view task,
                       int blocks_per_sm) {
  return {name,
          fmt::format("{}\nusing namespace gemmloom::cli::plain;\n"
                      "extern \"C\" __global__ void __launch_bounds__(block_threads, {})\n"
                      "{}(const __grid_constant__ {} task, Tally* out) {{ {}(task, out); }}\n",
                      verification_text, blocks_per_sm, name, task, body)};
}

KernelSource fill_source() { return source_of("verify_fill", "fill_kernel", "Filling", 4); }
KernelSource scan_source() { return source_of("verify_scan", "scan_kernel", "Scan", 4); }
KernelSource compare_source(plain::Format format) {
  const int number = static_cast<int>(format);
  return source_of(fmt::format("verify_compare_{}", number),
                   fmt::format("compare_kernel<Format({})>", number), "Comparison",
                   format == plain::Format::f64 ? 1 : 2);
}

CUfunction function_of(const KernelSource& source, const Chip& chip) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, CUfunction> loaded;
  const std::lock_guard lock(mutex);
  CUfunction& function = loaded[{chip.compute_capability, source.name}];
  if (function == nullptr) {
    function = cuda::load_function(jit::compile_for_gpu(source, chip), source.name);
  }
  return function;
}

class GpuWorkbench final : public Workbench {
 public:
  explicit GpuWorkbench(Device& device)
      : device_(device), tallies_(device.allocate(most_blocks * sizeof(Tally))) {}

  void fill(const plain::Filling& filling) override {
    launch(fill_source(), filling, blocks_for(filling.matrix.count()));
  }

  Tally compare(const plain::Comparison& task) override {
    return collect(launch(compare_source(task.a.format), task, plain::tile_count(task.d)));
  }

  Tally scan(const plain::Scan& scan) override {
    return collect(launch(scan_source(), scan, blocks_for(scan.count)));
  }

 private:
  static constexpr Index most_blocks = 8192;  // kernels loop over the rest

  static Index blocks_for(Index items) { return items / (Index{16} * plain::block_threads) + 1; }

  /// Returns how many blocks ran.
  template <class Task>
  Index launch(const KernelSource& source, Task task, Index wanted_blocks) {
    const Index blocks = std::clamp<Index>(wanted_blocks, 1, most_blocks);
    std::byte* out = tallies_.get();
    std::array<void*, 2> arguments = {&task, &out};
    GEMMLOOM_CU(cuLaunchKernel, function_of(source, device_.chip()), static_cast<unsigned>(blocks),
                1, 1, plain::block_threads, 1, 1, 0, nullptr, arguments.data(), nullptr);
    device_.synchronize();
    return blocks;
  }

  Tally collect(Index blocks) {
    std::vector<Tally> tallies(blocks);
    device_.copy(tallies.data(), tallies_.get(), tallies.size() * sizeof(Tally));
    return sum_of(tallies);
  }

  Device& device_;
  Memory tallies_;
};

}  // namespace

std::unique_ptr<Workbench> gpu_workbench(Device& device) {
  return std::make_unique<GpuWorkbench>(device);
}

std::vector<KernelSource> gpu_workbench_sources(plain::Format format) {
  return {compare_source(format), fill_source(), scan_source()};
}

}  // namespace gemmloom::cli
