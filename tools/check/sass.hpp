// Reads NVIDIA machine code, as nvdisasm prints it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jit/compile.hpp"

namespace gemmloom::check {

/// Empty if nvdisasm is not on PATH.
std::optional<std::string> disassemble(const Binary& cubin);

struct InstructionCount {
  std::string_view kind;  // "matrix", "barriers", ...
  int count = 0;
};

/// The instructions of a kernel's hot loop by kind, always the same kinds in the same order.
/// The hot loop is the innermost one with the most matrix instructions or, in a kernel with none,
/// the most fused multiply-adds. Every count is 0 if there is no such loop.
std::vector<InstructionCount> count_hot_loop(std::string_view sass);

/// Describes each instruction that, on some path, overwrites the sums or the A of a wgmma that no
/// wait has covered. It does not evaluate branch conditions.
std::vector<std::string> writes_to_running_wgmma(std::string_view sass);

}  // namespace gemmloom::check
