#include "backend/cuda/capture.hpp"

#include <cudaTypedefs.h>

#include <memory>

namespace gemmloom::cuda {

std::optional<Capture> Capture::of(void* stream) {
  const auto get_info =
      GEMMLOOM_DRIVER_AS(PFN_cuStreamGetCaptureInfo_v11030, "cuStreamGetCaptureInfo_v2");
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Capture capture;
  check(get_info(static_cast<CUstream>(stream), &status, &capture.id, &capture.graph, nullptr,
                 nullptr),
        "asking what a stream captures");
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "capturing a graph");
  }
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(capture) : std::nullopt;
}

void Capture::after_graph(std::function<void()> release) const {
  using Release = std::function<void()>;
  const CUhostFn call = [](void* held) {
    (*std::unique_ptr<Release>(static_cast<Release*>(held)))();
  };
  CUuserObject claim = nullptr;
  GEMMLOOM_CU(cuUserObjectCreate, &claim, new Release(std::move(release)), call, 1,
              CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  GEMMLOOM_CU(cuGraphRetainUserObject, graph, claim, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

}  // namespace gemmloom::cuda
