// The control flow of machine code, for any instruction set.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace gemmloom::check {

/// One for each instruction. Execution starts at the first.
struct FlowNode {
  std::vector<int> successors;
  std::vector<int> predecessors;
};
using FlowGraph = std::vector<FlowNode>;

/// Fills in the predecessors, and drops any edge that leads off the end.
void link(FlowGraph& graph);

struct Loop {
  int head = 0;
  std::vector<bool> body;  // by instruction
};

/// Of the loops that do any `work` (by instruction), the innermost one that does the most.
std::optional<Loop> hottest_loop(const FlowGraph& graph, std::span<const int> work);

}  // namespace gemmloom::check
