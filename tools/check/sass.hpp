// Reads NVIDIA machine code, as nvdisasm prints it, and what ptxas says of it.
#pragma once

#include "check/flow_graph.hpp"
#include "jit/compile.hpp"

namespace gemmloom::check {

struct SassInstruction {
  std::string address;
  std::string opcode;     // "HGMMA"
  std::string modifiers;  // ".64x64x16.F32.BF16."
  std::vector<std::string> operands;
  bool predicated = false;
};

struct SassCode {
  std::vector<SassInstruction> instructions;
  FlowGraph flow;
};

/// Reads what nvdisasm prints.
SassCode parse_sass(std::string_view sass);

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

}  // namespace gemmloom::check
