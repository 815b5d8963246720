// The graph that a stream is capturing.
#pragma once

#include <functional>
#include <optional>

#include "backend/cuda/driver.hpp"

namespace gemmloom::cuda {

struct Capture {
  cuuint64_t id = 0;
  CUgraph graph = nullptr;

  static std::optional<Capture> of(void* stream);

  /// As Device::after_graph.
  void after_graph(std::function<void()> release) const;
};

}  // namespace gemmloom::cuda
