// For one thread at a time, apart from loading code.
#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "backend/emulator/device.hpp"
#include "doubles/double.hpp"
#include "jit/compile.hpp"
#include "jit/compiler.hpp"
#include "support/files.hpp"
#include "verify/elements.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::hip {

struct ihipStream_t {
  unsigned long long capture = 0;
  double captured_us = 0;
};
struct ihipEvent_t {
  double microseconds = -1;
  bool waited_for = false;
};
struct ihipGraph {
  double microseconds;
};
struct hipGraphExec {
  double microseconds;
};
struct ihipMemPoolHandle_t {
  int gpu;
  bool keeps_some = false;
};
struct ihipModule_t {
  std::string_view image;
  int gpu;
};
struct ihipModuleSymbol_t {
  ihipModule_t module;
  std::string name;
};

namespace {

using Status = hipError_t;

struct Model {
  const char* name;
  const char* features;
  int processors;
  unsigned elf_machine;
  const char* chip;
};
constexpr std::array<Model, 4> models = {{
    {"Double of MI300X", "gfx942:sramecc+:xnack-", 304, 0x4c, "mi300x"},
    {"Double of part of an MI300X", "gfx942:sramecc+:xnack-", 38, 0x4c, "mi300x"},
    {"Double of RX 7900 XTX", "gfx1100", 48, 0x41, "rx7900xtx"},
    {"Double of an APU", "gfx1036", 1, 0x45, ""},
}};
constexpr std::size_t memory_bytes = 1'000'000'000;

struct Allocation {
  std::size_t bytes;
  int gpu;
};

struct State {
  std::mutex mutex;
  std::map<std::string, int> calls;
  std::map<const std::byte*, Allocation> allocations;
  std::set<const void*> handles;  // streams, events, graphs and their instances
  int captures = 0;
  double clock_us = 0;
  ~State() { REQUIRE(handles.empty()); }
} state;
thread_local int current_gpu = 0;
thread_local bool relaxed = false;

std::filesystem::path folder() { return std::getenv("HIP_DOUBLE_FOLDER"); }

template <class T>
hipError_t create(T** handle, T value = {}) {
  state.handles.insert(*handle = new T(value));
  return hipSuccess;
}

template <class T>
T& live(T* handle) {
  REQUIRE(state.handles.contains(handle));
  return *handle;
}

template <class T>
hipError_t destroy(T* handle) {
  REQUIRE(state.handles.erase(handle) == 1);
  delete handle;
  return hipSuccess;
}

bool capturing(hipStream_t stream) { return stream != nullptr && live(stream).capture != 0; }

const Allocation* allocation_of(const void* pointer, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(pointer);
  auto found = state.allocations.upper_bound(first);
  if (found == state.allocations.begin()) return nullptr;
  --found;
  return first + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

hipError_t allocate(void** memory, std::size_t bytes) {
  REQUIRE(bytes > 0);
  if (bytes > memory_bytes || posix_memalign(memory, 256, bytes) != 0) return hipErrorOutOfMemory;
  state.allocations[static_cast<std::byte*>(*memory)] = {bytes, current_gpu};
  return hipSuccess;
}

hipError_t release(void* memory) {
  REQUIRE(state.allocations.erase(static_cast<std::byte*>(memory)) == 1);
  std::free(memory);
  return hipSuccess;
}

/// The CPU's workbench stands in for the GPU's kernels, as their first block.
void verify(const std::string& kernel, unsigned blocks, void** arguments) {
  using namespace tools::plain;
  Tally* tallies = *static_cast<Tally**>(arguments[1]);
  REQUIRE(allocation_of(tallies, blocks * sizeof(Tally)) != nullptr);
  std::fill_n(tallies, blocks, Tally{});
  const auto workbench = tools::cpu_workbench();
  if (kernel == "verify_fill") return workbench->fill(*static_cast<Filling*>(arguments[0]));
  *tallies = kernel == "verify_scan" ? workbench->scan(*static_cast<Scan*>(arguments[0]))
                                     : workbench->compare(*static_cast<Comparison*>(arguments[0]));
}

double microseconds_of(const ihipModuleSymbol_t& function) {
  const auto file = folder() / (jit::digest_of({function.module.image}) + ".us");
  return exists(file) ? std::stod(read_file(file, 100)) : doubles::kernel_us;
}

void emulate(const ihipModuleSymbol_t& function, int workgroups, const void* params) {
  const auto file = folder() / jit::digest_of({function.module.image});
  const auto program =
      emulator::load_program(read_file(file, jit::max_binary_bytes), function.name);
  std::vector<Region> regions;
  for (const auto& [first, allocation] : state.allocations) {
    regions.push_back({first, allocation.bytes, true});
  }
  emulator::make_kernel(program, find_chip(models.at(current_gpu).chip), {})
      ->launch({workgroups, 1, {static_cast<const std::byte*>(params), 1}, regions});
}

}  // namespace

const char* hipGetErrorName(hipError_t /*error*/) {
  doubles::enter(__func__);
  return "hipErrorMadeUp";
}

const char* hipGetErrorString(hipError_t /*error*/) {
  doubles::enter(__func__);
  return "a made-up fault";
}

hipError_t hipGetDeviceCount(int* count) {
  ENTER();
  *count = models.size();
  return hipSuccess;
}

hipError_t hipGetDevice(int* gpu) {
  ENTER();
  *gpu = current_gpu;
  return hipSuccess;
}

hipError_t hipSetDevice(int gpu) {
  ENTER();
  current_gpu = gpu;
  return hipSuccess;
}

hipError_t hipGetDevicePropertiesR0000(hipDeviceProp_tR0000* properties, int gpu) {
  ENTER();
  const Model& model = models.at(gpu);
  *properties = {.sharedMemPerBlock = 65536, .multiProcessorCount = model.processors};
  fmt::format_to(properties->name, "{}", model.name);
  fmt::format_to(properties->gcnArchName, "{}", model.features);
  return hipSuccess;
}

hipError_t hipDeviceSynchronize() {
  ENTER();
  REQUIRE(state.captures == 0);
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  ENTER();
  REQUIRE(state.captures == 0 || relaxed);
  Elf64_Ehdr header{};
  std::memcpy(&header, image, sizeof header);
  constexpr int code_object_5 = 3;
  REQUIRE(header.e_machine == EM_AMDGPU && header.e_type == ET_DYN);
  REQUIRE(header.e_ident[EI_ABIVERSION] == code_object_5);
  REQUIRE((header.e_flags & 0xff) == models.at(current_gpu).elf_machine);
  const std::size_t bytes = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  *module = new ihipModule_t{{static_cast<const char*>(image), bytes}, current_gpu};
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  ENTER();
  REQUIRE(!jit::symbol_bytes(module->image, std::string(name) + ".kd").empty());
  *function = new ihipModuleSymbol_t{*module, name};
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
  ENTER();
  REQUIRE(function->module.gpu == current_gpu && arguments != nullptr && extra == nullptr);
  REQUIRE(grid_x > 0 && grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1);
  if (function->name.starts_with("verify_")) {
    REQUIRE(block_x == tools::plain::block_threads && shared_bytes == 0);
    verify(function->name, grid_x, arguments);
    return hipSuccess;
  }
  const auto footprint = jit::footprint_of({std::string(function->module.image)});
  REQUIRE(static_cast<int>(block_x) == footprint.threads);
  REQUIRE(static_cast<int>(shared_bytes) == footprint.shared_bytes);
  if (doubles::queue(stream, microseconds_of(*function)))
    emulate(*function, static_cast<int>(grid_x), arguments[0]);
  return hipSuccess;
}

hipError_t hipMalloc(void** memory, std::size_t bytes) {
  ENTER();
  REQUIRE(state.captures == 0 || relaxed);
  return allocate(memory, bytes);
}

hipError_t hipFree(void* memory) {
  ENTER();
  REQUIRE(state.captures == 0);
  return release(memory);
}

hipError_t hipMemGetInfo(std::size_t* free, std::size_t* total) {
  ENTER();
  *total = memory_bytes;
  *free = memory_bytes / 2;
  return hipSuccess;
}

hipError_t hipMemcpy(void* to, const void* from, std::size_t bytes, hipMemcpyKind kind) {
  ENTER();
  REQUIRE(kind == hipMemcpyDefault && (allocation_of(to, bytes) || allocation_of(from, bytes)));
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipMemset(void* to, int byte, std::size_t bytes) {
  ENTER();
  REQUIRE(allocation_of(to, bytes) != nullptr);
  std::memset(to, byte, bytes);
  return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  ENTER();
  *attributes = {};
  if (const Allocation* allocation = allocation_of(pointer, 1)) {
    *attributes = {.device = allocation->gpu, .devicePointer = const_cast<void*>(pointer)};
  }
  return hipSuccess;
}

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  ENTER();
  const hipMemPoolProps expected{.allocType = hipMemAllocationTypePinned,
                                 .location = {hipMemLocationTypeDevice, current_gpu}};
  REQUIRE(std::memcmp(properties, &expected, sizeof expected) == 0);
  *pool = new ihipMemPoolHandle_t{current_gpu};
  return hipSuccess;
}

hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  ENTER();
  if (attribute == hipMemPoolAttrReleaseThreshold) {
    pool->keeps_some = *static_cast<std::uint64_t*>(value) - 1 < std::uint64_t{1} << 30;
  } else {
    REQUIRE(attribute == hipMemPoolReuseAllowInternalDependencies &&
            *static_cast<int*>(value) == 0);
  }
  return hipSuccess;
}

hipError_t hipMallocFromPoolAsync(void** memory, std::size_t bytes, hipMemPool_t pool,
                                  hipStream_t /*stream*/) {
  ENTER();
  REQUIRE(pool->gpu == current_gpu && pool->keeps_some);
  if (allocate(memory, bytes) != hipSuccess) *memory = nullptr;
  return hipSuccess;  // as some versions do
}

hipError_t hipMemPoolTrimTo(hipMemPool_t pool, std::size_t kept_bytes) {
  ENTER();
  REQUIRE(pool->gpu == current_gpu && kept_bytes == 0);
  return hipSuccess;
}

hipError_t hipFreeAsync(void* memory, hipStream_t /*stream*/) {
  ENTER();
  return release(memory);
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  ENTER();
  REQUIRE(flags == stream_non_blocking);
  return create(stream);
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  ENTER();
  REQUIRE(!capturing(stream));
  return destroy(stream);
}

hipError_t hipEventCreate(hipEvent_t* event) {
  ENTER();
  return create(event);
}

hipError_t hipEventDestroy(hipEvent_t event) {
  ENTER();
  return destroy(event);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  ENTER();
  REQUIRE(!capturing(stream));
  live(event) = {state.clock_us};
  return hipSuccess;
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  ENTER();
  live(event).waited_for = true;
  return hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  ENTER();
  REQUIRE(live(start).microseconds >= 0 && live(stop).waited_for);
  *milliseconds = static_cast<float>((stop->microseconds - start->microseconds) / 1e3);
  return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  ENTER();
  const bool before = std::exchange(relaxed, *mode == hipStreamCaptureModeRelaxed);
  *mode = before ? hipStreamCaptureModeRelaxed : hipStreamCaptureMode{};
  return hipSuccess;
}

/// Every capture is held to the rules of the strictest mode.
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  ENTER();
  REQUIRE(stream != nullptr && !capturing(stream));
  *stream = {static_cast<unsigned long long>(hip_double_calls(__func__))};
  ++state.captures;
  return hipSuccess;
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id) {
  ENTER();
  *status = capturing(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  if (capturing(stream)) *id = stream->capture;
  return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  REQUIRE(capturing(stream));
  stream->capture = 0;  // even if it fails
  --state.captures;
  ENTER();
  return create(graph, {stream->captured_us});
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  ENTER();
  return destroy(graph);
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* instance, hipGraph_t graph,
                                        unsigned long long flags) {
  ENTER();
  REQUIRE(flags == 0);
  return create(instance, {live(graph).microseconds});
}

hipError_t hipGraphLaunch(hipGraphExec_t instance, hipStream_t stream) {
  ENTER();
  doubles::queue(stream, live(instance).microseconds);
  return hipSuccess;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t instance) {
  ENTER();
  return destroy(instance);
}

}  // namespace gemmloom::hip

namespace gemmloom::doubles {

int enter(const char* function) {
  const std::lock_guard lock(hip::state.mutex);
  if (++hip::state.calls[function] == 1) std::ofstream(hip::folder() / function).flush();
  const char* failing = std::getenv("HIP_DOUBLE_FAIL");
  const std::string prefix = std::string(function) + ' ';
  if (failing == nullptr || !std::string_view(failing).starts_with(prefix)) return 0;
  return std::stoi(failing + prefix.size());
}

void require(bool rule, const char* text) noexcept {
  if (rule) return;
  std::fprintf(stderr, "the HIP double requires %s\n", text);
  std::abort();
}

bool queue(hip::hipStream_t stream, double microseconds) {
  const bool captured = hip::capturing(stream);
  (captured ? stream->captured_us : hip::state.clock_us) += microseconds;
  return !captured;
}

bool is_allocated(const void* first, std::size_t bytes) {
  return hip::allocation_of(first, bytes) != nullptr;
}

}  // namespace gemmloom::doubles

int hip_double_calls(const char* function) {
  const std::lock_guard lock(gemmloom::hip::state.mutex);
  return gemmloom::hip::state.calls[function];
}
