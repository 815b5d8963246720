#include "backend/runtime.hpp"

#include "backend/gpu.hpp"
#include "backend/hip/library.hpp"
#include "support/log.hpp"

namespace gemmloom::hip {
namespace {

bool start_runtime() {
  if (library().absent()) return false;
  try {
    int count = 0;
    const hipError_t result = GEMMLOOM_HIP_UNCHECKED(hipGetDeviceCount)(&count);
    if (result == hipErrorNoDevice) return false;
    check(result, "hipGetDeviceCount");
    return count > 0;
  } catch (const Error& error) {
    fail("the HIP runtime is broken: {}. Repair it, or ask for the emulator", error.what());
  }
}

hipDeviceProp_tR0000 properties_of(int gpu) {
  hipDeviceProp_tR0000 properties{};
  try {
    GEMMLOOM_HIP(hipGetDevicePropertiesR0000, &properties, gpu);
  } catch (const Error& error) {
    fail("{}. gemmloom needs ROCm 6 or later", error.what());
  }
  return properties;
}

Chip measure_chip(const hipDeviceProp_tR0000& properties) {
  const std::string_view features = properties.gcnArchName;  // "gfx942:sramecc+:xnack-"
  Chip chip = closest_amd_chip(properties.name, features.substr(0, features.find(':')));
  // On RDNA, HIP counts workgroup processors, which are pairs of compute units.
  const int units = properties.multiProcessorCount * (is_cdna(chip.target) ? 1 : 2);
  // A partition of a chip, or a smaller model, has fewer dies.
  const int dies = std::clamp(units * chip.dies / chip.sms, 1, chip.dies);
  chip.l2_bytes = chip.l2_bytes * dies / chip.dies;
  chip.dies = dies;
  chip.sms = units;
  chip.resident_clusters = {0, units};
  chip.shared_bytes = static_cast<int>(properties.sharedMemPerBlock);
  log_line("{} is taken as {}, with {} compute units on {} dies", properties.name, chip.name, units,
           dies);
  return chip;
}

/// Its code is never unloaded, since a captured graph may refer to it.
class GpuKernel final : public Kernel {
 public:
  GpuKernel(int gpu, const Chip& chip, const KernelSource& source) : gpu_(gpu), name_(source.name) {
    const Binary binary = jit::compile_for_gpu(source, chip);
    footprint_ = footprint_on(chip, binary, name_);
    const OnGpu current(gpu_);
    const RelaxedCapture relaxed;
    function_ = load_function(binary, name_);
  }

  void launch(const Launch& launch) const override {
    if (launch.workgroups == 0) return;
    if (launch.cluster_size != 1) fail("AMD GPUs have no clusters");
    const OnGpu current(gpu_);
    void* params = const_cast<std::byte*>(launch.params.data());
    const hipError_t result = GEMMLOOM_HIP_UNCHECKED(hipModuleLaunchKernel)(
        function_, launch.workgroups, 1, 1, footprint_.threads, 1, 1, footprint_.shared_bytes,
        static_cast<hipStream_t>(launch.stream), &params, nullptr);
    if (result != hipSuccess) {
      fail_call(result, fmt::format("launching {} on {} workgroups of {} threads", name_,
                                    launch.workgroups, footprint_.threads));
    }
  }

 private:
  int gpu_;
  std::string name_;
  detail::Footprint footprint_{};
  hipFunction_t function_ = nullptr;
};

class Gpu final : public AnyGpu {
 public:
  Gpu(int gpu, const hipDeviceProp_tR0000& properties)
      : AnyGpu(measure_chip(properties), make_workspaces(gpu)), gpu_(gpu) {}

  [[nodiscard]] std::shared_ptr<const Kernel> make_kernel(
      const KernelSource& source) const override {
    return std::make_shared<GpuKernel>(gpu_, chip(), source);
  }

  [[nodiscard]] detail::TensorMap map_tensor(const TensorShape& /*shape*/,
                                             const void* /*first*/) const override {
    fail("AMD GPUs have no tensor maps");
  }

  void require_reachable(const void* pointer, std::string_view what, void* stream) const override {
    const OnGpu current(gpu_);
    hipPointerAttribute_t memory{};
    const hipError_t result = GEMMLOOM_HIP_UNCHECKED(hipPointerGetAttributes)(&memory, pointer);
    // Versions differ on whether memory that they do not know is an error.
    if (result != hipErrorInvalidValue) check(result, "hipPointerGetAttributes");
    if (memory.devicePointer == nullptr) {
      // Memory that a graph allocates may be unknown until the graph runs.
      if (!is_capturing(stream)) fail_unreachable(what);
    } else if (memory.hostPointer == nullptr && memory.isManaged == 0 && memory.device != gpu_) {
      fail_on_other_gpu(what, memory.device, gpu_);
    }
  }

  void with_workspace(std::size_t bytes, void* stream,
                      const std::function<void(void*)>& use) override {
    const OnGpu current(gpu_);
    const RelaxedCapture relaxed;
    workspaces_->lend(bytes, stream, use);
  }

  void release_workspaces() override {
    const OnGpu current(gpu_);
    synchronize();
    workspaces_->release();
  }

  [[nodiscard]] bool is_capturing(void* stream) const override {
    const OnGpu current(gpu_);
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    unsigned long long id = 0;
    GEMMLOOM_HIP(hipStreamGetCaptureInfo, static_cast<hipStream_t>(stream), &status, &id);
    return status != hipStreamCaptureStatusNone;
  }

  Memory allocate(std::size_t bytes) override {
    const OnGpu current(gpu_);
    // For 0 bytes, the runtime gives null. Freeing waits for the memory's GPU, on any thread.
    void* memory = nullptr;
    check_allocation(GEMMLOOM_HIP_UNCHECKED(hipMalloc)(&memory, std::max<std::size_t>(bytes, 1)),
                     bytes);
    return {static_cast<std::byte*>(memory), GEMMLOOM_HIP_UNCHECKED(hipFree)};
  }

  // These two wait on both sides, since the default stream ignores non-blocking streams.
  void copy(void* to, const void* from, std::size_t bytes) override {
    const OnGpu current(gpu_);
    synchronize();
    if (bytes != 0) GEMMLOOM_HIP(hipMemcpy, to, from, bytes, hipMemcpyDefault);
    synchronize();
  }

  void fill(void* to, std::uint8_t byte, std::size_t bytes) override {
    const OnGpu current(gpu_);
    synchronize();
    if (bytes != 0) GEMMLOOM_HIP(hipMemset, to, byte, bytes);
    synchronize();
  }

  void synchronize() override {
    const OnGpu current(gpu_);
    check(GEMMLOOM_HIP_UNCHECKED(hipDeviceSynchronize)(), "work on the GPU");
  }

 private:
  int gpu_;
};

}  // namespace

Device* current_device() {
  static const bool present = start_runtime();
  if (!present) return nullptr;
  static auto& devices = *new Memo<int, std::unique_ptr<Device>>;
  int gpu = 0;
  GEMMLOOM_HIP(hipGetDevice, &gpu);
  return devices.get(gpu, [&] { return std::make_unique<Gpu>(gpu, properties_of(gpu)); }).get();
}

bool with_gpu(int ordinal, const std::function<void(Device&)>& use) {
  if (current_device() == nullptr) return false;
  const OnGpu current(ordinal);
  use(*current_device());
  return true;
}

std::string absence() {
  if (library().absent()) return "the HIP runtime (libamdhip64) is not installed";
  return "the HIP runtime finds no AMD GPU";
}

}  // namespace gemmloom::hip
