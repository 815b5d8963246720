#include "backend/runtime.hpp"
#include "support/memo.hpp"
#include "verification_text.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

using plain::Index;
using plain::Tally;

/// What the kernels' text takes from CUDA, for clang with no headers and no device library.
constexpr std::string_view amd_preamble = R"(
struct Dimensions { unsigned x; };
#define threadIdx Dimensions{__builtin_amdgcn_workitem_id_x()}
#define blockIdx Dimensions{__builtin_amdgcn_workgroup_id_x()}
#define gridDim Dimensions{__builtin_amdgcn_grid_size_x() / block_threads}
#define GEMMLOOM_SHARED(Type, name)                                                    \
  [[clang::loader_uninitialized]] static Type [[clang::address_space(3)]] name##_lds; \
  Type& name = *(Type*)&name##_lds
inline void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
inline int ilogb(double value) { return __builtin_amdgcn_frexp_exp(value) - 1; }
#define scalbn __builtin_ldexp
#define copysign __builtin_copysign
#define cosf __builtin_cosf
#define fabs __builtin_fabs
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define logf __builtin_logf
#define memcpy __builtin_memcpy
#define rint __builtin_rint
#define sqrtf __builtin_sqrtf
)";

KernelSource source_of(const Chip& chip, const std::string& name, std::string_view body,
                       std::string_view task, int blocks_per_sm) {
  const bool amd = is_amd(chip.target);
  const std::string head =
      amd ? fmt::format(
                "[[clang::amdgpu_kernel, gnu::visibility(\"default\"),\n"
                "  clang::amdgpu_flat_work_group_size(block_threads, block_threads)]]\n"
                "void {}(const {} task",
                name, task)
          : fmt::format(
                "__global__ void __launch_bounds__(block_threads, {})\n"
                "{}(const __grid_constant__ {} task",
                blocks_per_sm, name, task);
  return {name, fmt::format("{}{}\nusing namespace gemmloom::tools::plain;\n"
                            "extern \"C\" {}, Tally* out) {{ {}(task, out); }}\n",
                            amd ? amd_preamble : "", verification_text, head, body)};
}

KernelSource fill_source(const Chip& chip) {
  return source_of(chip, "verify_fill", "fill_kernel", "Filling", 4);
}
KernelSource scan_source(const Chip& chip) {
  return source_of(chip, "verify_scan", "scan_kernel", "Scan", 4);
}
KernelSource compare_source(const plain::Comparison& task, const Chip& chip) {
  const bool plain_factors = task.has_plain_factors();
  const bool f64 = task.a.format == plain::Format::f64;
  const int number = static_cast<int>(plain_factors || f64 ? task.a.format : plain::Format::f32);
  return source_of(chip,
                   fmt::format("verify_compare_{}{}", number, plain_factors ? "" : "_decoded"),
                   fmt::format("compare_kernel<Format({}), {}>", number, plain_factors),
                   "Comparison", f64 ? 1 : 2);
}

void* function_of(const KernelSource& source, const Device& device) {
  static Memo<std::pair<const Device*, std::string>, void*> loaded;
  return loaded.get({&device, source.name}, [&] {
    return runtime_of(device.chip()).load(jit::compile_for_gpu(source, device.chip()), source.name);
  });
}

class GpuWorkbench final : public Workbench {
 public:
  explicit GpuWorkbench(Device& device)
      : device_(device), tallies_(device.allocate(most_blocks * sizeof(Tally))) {}

  void fill(const plain::Filling& filling) override {
    launch(fill_source(device_.chip()), filling, blocks_for(filling.matrix.count()));
  }

  Tally compare(const plain::Comparison& task) override {
    return collect(launch(compare_source(task, device_.chip()), task, plain::tile_count(task)));
  }

  Tally scan(const plain::Scan& scan) override {
    return collect(launch(scan_source(device_.chip()), scan, blocks_for(scan.count)));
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
    runtime_of(device_.chip())
        .launch(function_of(source, device_), static_cast<unsigned>(blocks), plain::block_threads,
                arguments.data());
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

std::vector<KernelSource> gpu_workbench_sources(const Problem& problem, const Chip& chip) {
  plain::Comparison task{};
  task.a.format = format_of(problem.input);
  task.b.format = format_of(problem.b_input);
  task.gate = static_cast<plain::Pairing>(problem.gate);
  if (problem.gathered_from > 0) task.a_rows.first = &task;  // only its presence matters
  return {compare_source(task, chip), fill_source(chip), scan_source(chip)};
}

}  // namespace gemmloom::tools
