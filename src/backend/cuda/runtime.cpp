#include <cudaTypedefs.h>

#include "backend/cuda/driver.hpp"
#include "backend/runtime.hpp"

namespace gemmloom::cuda {
namespace {

class CudaRuntime final : public Runtime {
 public:
  [[nodiscard]] void* load(const Binary& binary, const std::string& name) const override {
    return load_function(binary, name);
  }

  void launch(void* function, unsigned blocks, unsigned threads, void** arguments) const override {
    GEMMLOOM_CU(cuLaunchKernel, static_cast<CUfunction>(function), blocks, 1, 1, threads, 1, 1, 0,
                nullptr, arguments, nullptr);
  }

  [[nodiscard]] Handle make_stream() const override {
    CUstream stream = nullptr;
    GEMMLOOM_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return {stream, GEMMLOOM_DRIVER(cuStreamDestroy)};
  }

  [[nodiscard]] Handle make_event() const override {
    CUevent event = nullptr;
    GEMMLOOM_CU(cuEventCreate, &event, CU_EVENT_DEFAULT);
    return {event, GEMMLOOM_DRIVER(cuEventDestroy)};
  }

  void record(void* event, void* stream) const override {
    GEMMLOOM_CU(cuEventRecord, static_cast<CUevent>(event), static_cast<CUstream>(stream));
  }

  [[nodiscard]] float milliseconds_between(void* start, void* stop) const override {
    float elapsed = 0;
    GEMMLOOM_CU(cuEventSynchronize, static_cast<CUevent>(stop));
    const auto measure = GEMMLOOM_DRIVER_AS(PFN_cuEventElapsedTime_v2000, "cuEventElapsedTime");
    check(measure(&elapsed, static_cast<CUevent>(start), static_cast<CUevent>(stop)),
          "cuEventElapsedTime");
    return elapsed;
  }

  void begin_capture(void* stream) const override {
    GEMMLOOM_CU(cuStreamBeginCapture, static_cast<CUstream>(stream),
                CU_STREAM_CAPTURE_MODE_RELAXED);
  }

  Handle end_capture(void* stream) const override {
    CUgraph graph = nullptr;
    GEMMLOOM_CU(cuStreamEndCapture, static_cast<CUstream>(stream), &graph);
    return {graph, GEMMLOOM_DRIVER(cuGraphDestroy)};
  }

  [[nodiscard]] Handle instantiate(void* graph, void* stream) const override {
    CUgraphExec instance = nullptr;
    GEMMLOOM_CU(cuGraphInstantiateWithFlags, &instance, static_cast<CUgraph>(graph), 0);
    Handle owner(instance, GEMMLOOM_DRIVER(cuGraphExecDestroy));
    GEMMLOOM_CU(cuGraphUpload, instance, static_cast<CUstream>(stream));
    return owner;
  }

  void launch_graph(void* instance, void* stream) const override {
    GEMMLOOM_CU(cuGraphLaunch, static_cast<CUgraphExec>(instance), static_cast<CUstream>(stream));
  }
};

}  // namespace

const Runtime& runtime() {
  static const CudaRuntime only;
  return only;
}

}  // namespace gemmloom::cuda
