// The CUDA context that a Device belongs to. gemmloom makes none of its own: it uses the caller's.
#pragma once

#include "backend/cuda/driver.hpp"
#include "backend/workspace.hpp"

namespace gemmloom::cuda {

/// Starts the driver. False if there is no driver or no GPU; an Error if the driver is broken,
/// or was started before a fork.
bool gpu_present();

/// Makes a GPU's primary context current while it lives, unless the thread is on that GPU already.
class OnGpu {
 public:
  explicit OnGpu(int ordinal);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  bool pushed_ = false;
};

class Context {
 public:
  /// The calling thread's. A thread with none gets the first GPU's, as in the CUDA runtime.
  static Context current();

  /// Gives this context to a thread that has none. Throws if the thread has another.
  void enter() const;

  [[nodiscard]] CUcontext handle() const { return handle_; }
  /// Never used again, unlike the handle.
  [[nodiscard]] unsigned long long id() const { return id_; }
  [[nodiscard]] CUdevice gpu() const { return gpu_; }
  [[nodiscard]] std::string gpu_name() const;
  [[nodiscard]] int attribute(CUdevice_attribute which) const;

 private:
  CUcontext handle_ = nullptr;
  unsigned long long id_ = 0;
  CUdevice gpu_ = 0;
};

std::unique_ptr<Workspaces> make_workspaces(const Context& context);

struct Capture {
  cuuint64_t id = 0;
  CUgraph graph = nullptr;

  static std::optional<Capture> of(void* stream);

  /// As Device::after_graph.
  void after_graph(std::function<void()> release) const;
};

}  // namespace gemmloom::cuda
