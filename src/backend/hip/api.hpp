// The part of HIP's interface that gemmloom calls, so that building needs no ROCm. It is the same
// from ROCm 6 on. A test compares every line with HIP's own headers.
#pragma once

#include <cstddef>

namespace gemmloom::hip {

using hipEvent_t = struct ihipEvent_t*;
using hipFunction_t = struct ihipModuleSymbol_t*;
using hipGraph_t = struct ihipGraph*;
using hipGraphExec_t = struct hipGraphExec*;
using hipMemPool_t = struct ihipMemPoolHandle_t*;
using hipModule_t = struct ihipModule_t*;
using hipStream_t = struct ihipStream_t*;

enum hipError_t : int {
  hipSuccess = 0,
  hipErrorInvalidValue = 1,
  hipErrorOutOfMemory = 2,
  hipErrorNoDevice = 100,
};
enum hipMemcpyKind : int { hipMemcpyDefault = 4 };
enum hipMemAllocationType : int { hipMemAllocationTypePinned = 1 };
enum hipMemLocationType : int { hipMemLocationTypeDevice = 1 };
enum hipMemPoolAttr : int {
  hipMemPoolReuseAllowInternalDependencies = 3,
  hipMemPoolAttrReleaseThreshold = 4,
};
enum hipStreamCaptureMode : int { hipStreamCaptureModeRelaxed = 2 };
enum hipStreamCaptureStatus : int {
  hipStreamCaptureStatusNone = 0,
  hipStreamCaptureStatusActive = 1,
  hipStreamCaptureStatusInvalidated = 2,
};
constexpr unsigned stream_non_blocking = 1;  // HIP's name for it is a macro

/// ROCm 5's layout, which later versions keep under this name.
struct hipDeviceProp_tR0000 {
  char name[256];
  std::byte unused_1[8];
  std::size_t sharedMemPerBlock;
  std::byte unused_2[64];
  int multiProcessorCount;
  std::byte unused_3[56];
  char gcnArchName[256];
  std::byte unused_4[140];
};

struct hipPointerAttribute_t {
  std::byte unused_1[4];  // the kind of memory, whose numbers differ between versions
  int device;
  void* devicePointer;
  void* hostPointer;
  int isManaged;
  std::byte unused_2[4];
};

struct hipMemLocation {
  hipMemLocationType type;
  int id;
};

struct alignas(8) hipMemPoolProps {
  hipMemAllocationType allocType;
  std::byte unused_1[4];
  hipMemLocation location;
  std::byte unused_2[72];  // must be 0
};

const char* hipGetErrorName(hipError_t error);
const char* hipGetErrorString(hipError_t error);

hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDevice(int* gpu);
hipError_t hipSetDevice(int gpu);
hipError_t hipGetDevicePropertiesR0000(hipDeviceProp_tR0000* properties, int gpu);
hipError_t hipDeviceSynchronize();

hipError_t hipModuleLoadData(hipModule_t* module, const void* image);
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name);
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra);

hipError_t hipMalloc(void** memory, std::size_t bytes);
hipError_t hipFree(void* memory);
hipError_t hipMemGetInfo(std::size_t* free, std::size_t* total);
hipError_t hipMemcpy(void* to, const void* from, std::size_t bytes, hipMemcpyKind kind);
hipError_t hipMemset(void* to, int byte, std::size_t bytes);
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer);

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties);
hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value);
hipError_t hipMemPoolTrimTo(hipMemPool_t pool, std::size_t kept_bytes);
hipError_t hipMallocFromPoolAsync(void** memory, std::size_t bytes, hipMemPool_t pool,
                                  hipStream_t stream);
hipError_t hipFreeAsync(void* memory, hipStream_t stream);

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipEventCreate(hipEvent_t* event);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop);

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode);
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph);
hipError_t hipGraphDestroy(hipGraph_t graph);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* instance, hipGraph_t graph,
                                        unsigned long long flags);
hipError_t hipGraphLaunch(hipGraphExec_t instance, hipStream_t stream);
hipError_t hipGraphExecDestroy(hipGraphExec_t instance);

}  // namespace gemmloom::hip
