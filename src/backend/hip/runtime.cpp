#include "backend/runtime.hpp"
#include "backend/hip/library.hpp"

namespace gemmloom::hip {
namespace {

class HipRuntime final : public Runtime {
 public:
  [[nodiscard]] void* load(const Binary& binary, const std::string& name) const override {
    return load_function(binary, name);
  }

  void launch(void* function, unsigned blocks, unsigned threads, void** arguments) const override {
    GEMMLOOM_HIP(hipModuleLaunchKernel, static_cast<hipFunction_t>(function), blocks, 1, 1, threads,
                 1, 1, 0, nullptr, arguments, nullptr);
  }

  [[nodiscard]] Handle make_stream() const override {
    hipStream_t stream = nullptr;
    GEMMLOOM_HIP(hipStreamCreateWithFlags, &stream, stream_non_blocking);
    return {stream, GEMMLOOM_HIP_UNCHECKED(hipStreamDestroy)};
  }

  [[nodiscard]] Handle make_event() const override {
    hipEvent_t event = nullptr;
    GEMMLOOM_HIP(hipEventCreate, &event);
    return {event, GEMMLOOM_HIP_UNCHECKED(hipEventDestroy)};
  }

  void record(void* event, void* stream) const override {
    GEMMLOOM_HIP(hipEventRecord, static_cast<hipEvent_t>(event), static_cast<hipStream_t>(stream));
  }

  [[nodiscard]] float milliseconds_between(void* start, void* stop) const override {
    float elapsed = 0;
    GEMMLOOM_HIP(hipEventSynchronize, static_cast<hipEvent_t>(stop));
    GEMMLOOM_HIP(hipEventElapsedTime, &elapsed, static_cast<hipEvent_t>(start),
                 static_cast<hipEvent_t>(stop));
    return elapsed;
  }

  void begin_capture(void* stream) const override {
    GEMMLOOM_HIP(hipStreamBeginCapture, static_cast<hipStream_t>(stream),
                 hipStreamCaptureModeRelaxed);
  }

  Handle end_capture(void* stream) const override {
    hipGraph_t graph = nullptr;
    GEMMLOOM_HIP(hipStreamEndCapture, static_cast<hipStream_t>(stream), &graph);
    return {graph, GEMMLOOM_HIP_UNCHECKED(hipGraphDestroy)};
  }

  [[nodiscard]] Handle instantiate(void* graph, void* /*stream*/) const override {
    hipGraphExec_t instance = nullptr;
    GEMMLOOM_HIP(hipGraphInstantiateWithFlags, &instance, static_cast<hipGraph_t>(graph), 0);
    return {instance, GEMMLOOM_HIP_UNCHECKED(hipGraphExecDestroy)};
  }

  void launch_graph(void* instance, void* stream) const override {
    GEMMLOOM_HIP(hipGraphLaunch, static_cast<hipGraphExec_t>(instance),
                 static_cast<hipStream_t>(stream));
  }
};

}  // namespace

const Runtime& runtime() {
  static const HipRuntime only;
  return only;
}

}  // namespace gemmloom::hip
