// What verification and timing need of a vendor's runtime. Calls go to the thread's current GPU.
#pragma once

#include "backend/device.hpp"
#include "jit/compile.hpp"

namespace gemmloom {

/// Failures throw Error.
class Runtime {
 public:
  /// A stream, an event, a graph or a graph's instance, destroyed with its last owner.
  using Handle = std::shared_ptr<void>;

  virtual ~Runtime() = default;

  /// The `extern "C"` kernel `name`, which stays loaded for good.
  [[nodiscard]] virtual void* load(const Binary& binary, const std::string& name) const = 0;
  /// On the default stream, with no dynamic shared memory.
  virtual void launch(void* function, unsigned blocks, unsigned threads,
                      void** arguments) const = 0;

  /// It does not wait for the default stream.
  [[nodiscard]] virtual Handle make_stream() const = 0;
  [[nodiscard]] virtual Handle make_event() const = 0;
  virtual void record(void* event, void* stream) const = 0;
  /// Waits for `stop`.
  [[nodiscard]] virtual float milliseconds_between(void* start, void* stop) const = 0;

  /// In the relaxed mode.
  virtual void begin_capture(void* stream) const = 0;
  /// Returns the graph.
  virtual Handle end_capture(void* stream) const = 0;
  /// An instance, to be launched on `stream`.
  [[nodiscard]] virtual Handle instantiate(void* graph, void* stream) const = 0;
  virtual void launch_graph(void* instance, void* stream) const = 0;
};

// Each vendor's back end has these. No header of the vendor's is needed to call them.
#define GEMMLOOM_BACK_END                                                  \
  /* The calling thread's GPU, or null if there is no driver or no GPU. */ \
  Device* current_device();                                                \
  /* As gemmloom::with_gpu. False if there is no GPU. */                   \
  bool with_gpu(int ordinal, const std::function<void(Device&)>& use);     \
  /* Which of the two is missing, if current_device() is null. */          \
  std::string absence();                                                   \
  const Runtime& runtime();
namespace cuda {
GEMMLOOM_BACK_END
}
namespace hip {
GEMMLOOM_BACK_END
}

/// The runtime of the chip's vendor.
const Runtime& runtime_of(const Chip& chip);

}  // namespace gemmloom
