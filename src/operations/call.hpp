// The launches of an operation that is more than one plain product, bound to its arguments.
#pragma once

#include <functional>
#include <vector>

#include "plan/launch_plan.hpp"

namespace gemmloom {

/// Making one checks the arguments, and chooses and loads the kernels. It queues nothing.
struct BoundCall {
  std::size_t workspace_bytes = 0;
  /// The workspace may have any alignment and contents.
  std::function<void(void* stream, void* workspace)> queue = [](void*, void*) {};
  /// Its GEMMs, for reports.
  std::vector<LaunchPlan> products{};

  /// Queues it with the device's own scratch memory.
  void run(Device& device, void* stream) const {
    if (workspace_bytes == 0) return queue(stream, nullptr);
    device.with_workspace(workspace_bytes, stream,
                          [&](void* workspace) { queue(stream, workspace); });
  }
};

}  // namespace gemmloom
