// The control flow of machine code, for any instruction set.
#pragma once

#include "support/basics.hpp"

namespace gemmloom::check {

/// One for each instruction. Execution starts at the first.
struct FlowNode {
  std::vector<int> successors;
  std::vector<int> predecessors;
};
using FlowGraph = std::vector<FlowNode>;

struct Loop {
  int head = 0;
  std::vector<bool> body;  // by instruction
};

/// Fills in the predecessors, and drops any edge that leads off the end.
inline void link(FlowGraph& graph) {
  const int size = static_cast<int>(graph.size());
  for (int from = 0; from < size; ++from) {
    std::erase(graph[from].successors, size);
    for (const int to : graph[from].successors) graph[to].predecessors.push_back(from);
  }
}

/// All that `edges` lead to from `pending`, with no step onto `wall`.
inline std::vector<bool> reach(const FlowGraph& graph, std::vector<int> FlowNode::*edges,
                               std::vector<int> pending, int wall) {
  std::vector<bool> seen(graph.size());
  while (!pending.empty()) {
    const int at = pending.back();
    pending.pop_back();
    if (at == wall || seen[at]) continue;
    seen[at] = true;
    pending.insert(pending.end(), (graph[at].*edges).begin(), (graph[at].*edges).end());
  }
  return seen;
}

/// Not every backward branch closes a loop: compilers put rare paths, such as a wait's retry, at
/// the end of the kernel. A loop is closed by an edge into an instruction that dominates its
/// source.
inline std::vector<Loop> loops_of(const FlowGraph& graph) {
  std::vector<Loop> loops;
  for (int head = 0; head < std::ssize(graph); ++head) {
    std::vector<int> latches = graph[head].predecessors;
    if (head != 0 && latches.size() < 2) continue;
    const std::vector<bool> bypassing = reach(graph, &FlowNode::successors, {0}, head);
    const std::vector<bool> following = reach(graph, &FlowNode::successors, {head}, -1);
    std::erase_if(latches, [&](int from) { return bypassing[from] || !following[from]; });
    if (latches.empty()) continue;
    loops.push_back({head, reach(graph, &FlowNode::predecessors, latches, head)});
    loops.back().body[head] = true;
  }
  return loops;
}

/// Of the loops that do any `work` (by instruction), the innermost one that does the most.
inline std::optional<Loop> hottest_loop(const FlowGraph& graph, std::span<const int> work) {
  const auto work_in = [&](const Loop& loop) {
    int sum = 0;
    for (std::size_t i = 0; i < work.size(); ++i) sum += loop.body[i] ? work[i] : 0;
    return sum;
  };
  std::vector<Loop> loops = loops_of(graph);
  std::erase_if(loops, [&](const Loop& loop) { return work_in(loop) == 0; });
  std::optional<Loop> hottest;
  for (const Loop& loop : loops) {
    const auto inside = [&](const Loop& other) { return &other != &loop && loop.body[other.head]; };
    if (std::ranges::none_of(loops, inside) && (!hottest || work_in(loop) > work_in(*hottest))) {
      hottest = loop;
    }
  }
  return hottest;
}

}  // namespace gemmloom::check
