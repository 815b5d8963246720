#include "backend/runtime.hpp"

#include "backend/cuda/kernel.hpp"
#include "backend/gpu.hpp"
#include "support/log.hpp"

namespace gemmloom::cuda {
namespace {

Chip measure_chip(const Context& context) {
  const int capability = 10 * context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  Chip chip = closest_chip(context.gpu_name(), capability);
  chip.sms = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  chip.shared_bytes = context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  chip.l2_bytes = context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  chip.resident_clusters = {0, chip.sms};
  std::string clusters = std::to_string(chip.sms);
  if (context.attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0) {
    const RelaxedCapture relaxed;
    const GpuKernel probe(context, chip, occupancy_probe(chip));
    for (int size = 2; size <= max_cluster_size; ++size) {
      chip.resident_clusters[size] = probe.resident_clusters(size);
      clusters += fmt::format(", {}", chip.resident_clusters[size]);
    }
  }
  log_line("{} is taken as {}; resident clusters of size 1 and up: {}", context.gpu_name(),
           chip.name, clusters);
  return chip;
}

class Gpu final : public AnyGpu {
 public:
  explicit Gpu(const Context& context)
      : AnyGpu(measure_chip(context), make_workspaces(context)), context_(context) {}

  [[nodiscard]] std::shared_ptr<const Kernel> make_kernel(
      const KernelSource& source) const override {
    return std::make_shared<GpuKernel>(context_, chip(), source);
  }

  [[nodiscard]] detail::TensorMap map_tensor(const TensorShape& shape,
                                             const void* first) const override {
    context_.enter();
    return encode_tensor_map(shape, first);
  }

  void require_reachable(const void* pointer, std::string_view what, void* stream) const override {
    context_.enter();
    // Unlike the call for one attribute, this one takes any pointer, and cannot spoil a capture.
    std::array which{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    unsigned managed = 0;
    int gpu = 0;
    std::array<void*, which.size()> answers{&type, &managed, &gpu};
    GEMMLOOM_CU(cuPointerGetAttributes, which.size(), which.data(), answers.data(),
                address_of(pointer));
    if (type == 0) {
      // Memory that a graph allocates is unknown to the driver until the graph runs.
      if (is_capturing(stream)) return;
      fail_unreachable(what);
    }
    if (type == CU_MEMORYTYPE_DEVICE && managed == 0 && gpu != context_.gpu()) {
      fail_on_other_gpu(what, gpu, context_.gpu());
    }
  }

  void with_workspace(std::size_t bytes, void* stream,
                      const std::function<void(void*)>& use) override {
    context_.enter();
    const RelaxedCapture relaxed;
    workspaces_->lend(bytes, stream, use);
  }

  void release_workspaces() override {
    synchronize();
    workspaces_->release();
  }

  [[nodiscard]] bool is_capturing(void* stream) const override {
    context_.enter();
    return Capture::of(stream).has_value();
  }

  void after_graph(void* stream, const std::function<void()>& release) override {
    context_.enter();
    Capture::of(stream).value().after_graph(release);
  }

  Memory allocate(std::size_t bytes) override {
    context_.enter();
    CUdeviceptr address = 0;
    // The driver refuses 0 bytes.
    check_allocation(GEMMLOOM_DRIVER(cuMemAlloc)(&address, std::max<std::size_t>(bytes, 1)), bytes);
    // The last owner may be any thread, or an exit handler that runs after the driver's.
    return {pointer_to(address), [context = context_.handle()](std::byte* memory) {
              if (GEMMLOOM_DRIVER(cuCtxPushCurrent)(context) != CUDA_SUCCESS) return;
              GEMMLOOM_DRIVER(cuCtxSynchronize)();
              GEMMLOOM_DRIVER(cuMemFree)(address_of(memory));
              CUcontext popped = nullptr;
              GEMMLOOM_DRIVER(cuCtxPopCurrent)(&popped);
            }};
  }

  // These two wait on both sides, since the default stream ignores non-blocking streams.
  void copy(void* to, const void* from, std::size_t bytes) override {
    synchronize();
    if (bytes != 0) GEMMLOOM_CU(cuMemcpy, address_of(to), address_of(from), bytes);
    synchronize();
  }

  void fill(void* to, std::uint8_t byte, std::size_t bytes) override {
    synchronize();
    if (bytes != 0) GEMMLOOM_CU(cuMemsetD8, address_of(to), byte, bytes);
    synchronize();
  }

  void synchronize() override {
    context_.enter();
    check(GEMMLOOM_DRIVER(cuCtxSynchronize)(), "work on the GPU");
  }

 private:
  Context context_;
};

}  // namespace

Device* current_device() {
  if (!gpu_present()) return nullptr;
  static auto& devices = *new Memo<unsigned long long, std::unique_ptr<Device>>;
  const Context context = Context::current();
  return devices.get(context.id(), [&] { return std::make_unique<Gpu>(context); }).get();
}

bool with_gpu(int ordinal, const std::function<void(Device&)>& use) {
  if (!gpu_present()) return false;
  const OnGpu current(ordinal);
  use(*current_device());
  return true;
}

std::string absence() {
  if (driver_library().absent()) return "the NVIDIA driver is not installed";
  return "the NVIDIA driver finds no GPU";
}

}  // namespace gemmloom::cuda
