// What ptxas says of a kernel, read from the log of compile_for_gpu.
#pragma once

#include <string_view>

namespace gemmloom::jit {

struct PtxasReport {
  int registers = 0;    // of one thread, at entry
  int spill_bytes = 0;  // stored and loaded
  int stack_bytes = 0;
  bool serialized_wgmma = false;
  bool ignored_setmaxnreg = false;
};

/// With several functions in the log, each figure is the largest. Throws an Error if the log has
/// no report, so that a change of wording cannot pass for a clean kernel.
PtxasReport read_ptxas_report(std::string_view log);

}  // namespace gemmloom::jit
