#include "check/sass.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <sstream>

#include "gemmloom/gemmloom.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace gemmloom::check {
namespace {

struct Kind {
  std::string_view name;
  std::set<std::string_view> opcodes;
};

const std::vector<Kind>& kinds() {
  static const std::vector<Kind> all{
      {"matrix", {"HGMMA", "IGMMA", "QGMMA", "HMMA", "IMMA", "QMMA", "DMMA"}},
      {"fma", {"FFMA", "DFMA"}},
      {"global_loads", {"LDG", "LD"}},
      {"async_copies", {"LDGSTS", "UTMALDG", "UBLKCP"}},
      {"shared_loads", {"LDS", "LDSM"}},
      {"shared_stores", {"STS", "STSM"}},
      {"local_accesses", {"LDL", "STL"}},
      {"barriers", {"BAR"}},
      {"mbarrier_operations", {"SYNCS"}},
  };
  return all;
}

struct Instruction {
  std::string opcode;  // without modifiers
  std::vector<int> successors;
  std::vector<int> predecessors;
};
using Code = std::vector<Instruction>;
using Subset = std::vector<bool>;

/// A line is "LABEL:" or "/*address*/ [@predicate] OPCODE.modifiers operands ;". Operands name
/// labels as `(LABEL), and an indirect branch lists them after BRANCH_TARGETS.
Code parse(std::string_view sass) {
  Code code;
  std::map<std::string, int> labels;
  std::vector<std::pair<int, std::string>> jumps;
  std::istringstream lines{std::string(sass)};
  for (std::string line; std::getline(lines, line);) {
    const int here = static_cast<int>(code.size());
    const bool several_operands = line.find(',') != std::string::npos;
    std::ranges::replace_if(
        line, [](char c) { return std::strchr("(),\";", c) != nullptr; }, ' ');
    std::istringstream words(line);
    std::string word;
    words >> word;
    if (word.ends_with(':')) labels[word.substr(0, word.size() - 1)] = here;
    if (!word.starts_with("/*") || !(words >> word) || word.starts_with('.')) continue;
    const bool predicated = word.starts_with('@');
    if (predicated) words >> word;
    Instruction& instruction = code.emplace_back();
    instruction.opcode = word.substr(0, word.find('.'));
    const bool branches = instruction.opcode == "BRA" || instruction.opcode == "BRX";
    // A branch may also take its condition as an operand.
    const bool conditional = predicated || (instruction.opcode == "BRA" && several_operands);
    if (conditional || !(branches || instruction.opcode == "EXIT" || instruction.opcode == "RET")) {
      instruction.successors.push_back(here + 1);
    }
    while (branches && words >> word) jumps.emplace_back(here, word);
  }
  for (const auto& [from, target] : jumps) {
    if (labels.contains(target)) code[from].successors.push_back(labels[target]);
  }
  const int size = static_cast<int>(code.size());
  for (int from = 0; from < size; ++from) {
    std::erase(code[from].successors, size);
    for (const int to : code[from].successors) code[to].predecessors.push_back(from);
  }
  return code;
}

/// All that `edges` lead to from `pending`, with no step onto `wall`.
Subset reach(const Code& code, std::vector<int> Instruction::*edges, std::vector<int> pending,
             int wall) {
  Subset seen(code.size());
  while (!pending.empty()) {
    const int at = pending.back();
    pending.pop_back();
    if (at == wall || seen[at]) continue;
    seen[at] = true;
    pending.insert(pending.end(), (code[at].*edges).begin(), (code[at].*edges).end());
  }
  return seen;
}

struct Loop {
  int head;
  Subset body;
};

/// Not every backward branch closes a loop: ptxas puts rare paths, such as a wait's retry, at the
/// end of the kernel. A loop is closed by an edge into an instruction that dominates its source.
std::vector<Loop> loops_of(const Code& code) {
  std::vector<Loop> loops;
  for (int head = 0; head < static_cast<int>(code.size()); ++head) {
    std::vector<int> latches = code[head].predecessors;
    if (head != 0 && latches.size() < 2) continue;
    const Subset bypassing = reach(code, &Instruction::successors, {0}, head);
    const Subset following = reach(code, &Instruction::successors, {head}, -1);
    std::erase_if(latches, [&](int from) { return bypassing[from] || !following[from]; });
    if (latches.empty()) continue;
    loops.push_back({head, reach(code, &Instruction::predecessors, latches, head)});
    loops.back().body[head] = true;
  }
  return loops;
}

int count(const Code& code, const Subset& among, const Kind& kind) {
  int found = 0;
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (among[i] && kind.opcodes.contains(code[i].opcode)) ++found;
  }
  return found;
}

Subset hot_loop(const Code& code) {
  const bool has_matrix = count(code, Subset(code.size(), true), kinds()[0]) > 0;
  const Kind& work = kinds()[has_matrix ? 0 : 1];
  std::vector<Loop> loops = loops_of(code);
  std::erase_if(loops, [&](const Loop& loop) { return count(code, loop.body, work) == 0; });
  Subset hottest(code.size());
  for (const Loop& loop : loops) {
    const auto inside = [&](const Loop& other) { return &other != &loop && loop.body[other.head]; };
    if (std::ranges::none_of(loops, inside) &&
        count(code, loop.body, work) > count(code, hottest, work)) {
      hottest = loop.body;
    }
  }
  return hottest;
}

}  // namespace

std::optional<std::string> disassemble(const Binary& cubin) {
  const auto nvdisasm = find_program("nvdisasm");
  if (!nvdisasm) return std::nullopt;
  TemporaryFolder folder;
  ProgramResult result =
      run_program(*nvdisasm, {"--print-code", folder.add("kernel.cubin", cubin.image)});
  if (result.status != 0) throw Error(fmt::format("nvdisasm failed: {}", result.output));
  return std::move(result.output);
}

std::vector<InstructionCount> count_hot_loop(std::string_view sass) {
  const Code code = parse(sass);
  const Subset loop = hot_loop(code);
  std::vector<InstructionCount> counts{
      {"instructions", static_cast<int>(std::count(loop.begin(), loop.end(), true))}};
  for (const Kind& kind : kinds()) counts.push_back({kind.name, count(code, loop, kind)});
  return counts;
}

}  // namespace gemmloom::check
