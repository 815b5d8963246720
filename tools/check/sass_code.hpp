// NVIDIA machine code as instructions and their control flow.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "check/flow_graph.hpp"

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

}  // namespace gemmloom::check
