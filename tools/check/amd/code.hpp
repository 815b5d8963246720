// An AMD kernel's instructions and their control flow, from its disassembly.
#pragma once

#include <string_view>
#include <vector>

#include "check/amd/instruction.hpp"
#include "check/flow_graph.hpp"

namespace gemmloom::check::amd {

struct Code {
  std::vector<Instruction> instructions;
  FlowGraph flow;

  /// Whether several paths meet at this instruction. Searches keep their states only there.
  [[nodiscard]] bool joins(int at) const { return flow[at].predecessors.size() > 1 || at == 0; }
};

/// A line is "address <LABEL>:" or "OPCODE operands // address: encoding". A jump that cannot be
/// followed is Kind::opaque. Throws an Error if there are no instructions.
Code parse(std::string_view listing, detail::Target target);

}  // namespace gemmloom::check::amd
