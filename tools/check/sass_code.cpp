#include "check/sass_code.hpp"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <sstream>

namespace gemmloom::check {

/// A line is "LABEL:" or "/*address*/ [@predicate] OPCODE.modifiers operands ;". Operands name
/// labels as `(LABEL), and an indirect branch lists them after BRANCH_TARGETS.
SassCode parse_sass(std::string_view sass) {
  SassCode code;
  std::map<std::string, int> labels;
  std::vector<std::pair<int, std::string>> jumps;
  std::istringstream lines{std::string(sass)};
  for (std::string line; std::getline(lines, line);) {
    const int here = static_cast<int>(code.flow.size());
    const bool several_operands = line.find(',') != std::string::npos;
    std::ranges::replace_if(
        line, [](char c) { return std::strchr("(),\";", c) != nullptr; }, ' ');
    std::istringstream words(line);
    std::string word;
    words >> word;
    if (word.ends_with(':')) labels[word.substr(0, word.size() - 1)] = here;
    const std::string address = word;
    if (!word.starts_with("/*") || !(words >> word) || word.starts_with('.')) continue;
    const bool predicated = word.starts_with('@');
    if (predicated) words >> word;
    const std::size_t dot = std::min(word.find('.'), word.size());
    const SassInstruction& instruction = code.instructions.emplace_back(
        SassInstruction{address,
                        word.substr(0, dot),
                        word.substr(dot) + '.',
                        {std::istream_iterator<std::string>(words), {}},
                        predicated});
    const std::string& opcode = instruction.opcode;
    FlowNode& node = code.flow.emplace_back();
    const bool branches = opcode == "BRA" || opcode == "BRX";
    // A branch may also take its condition as an operand.
    const bool conditional = predicated || (opcode == "BRA" && several_operands);
    if (conditional || !(branches || opcode == "EXIT" || opcode == "RET")) {
      node.successors.push_back(here + 1);
    }
    if (!branches) continue;
    for (const std::string& operand : instruction.operands) jumps.emplace_back(here, operand);
  }
  for (const auto& [from, target] : jumps) {
    if (labels.contains(target)) code.flow[from].successors.push_back(labels[target]);
  }
  link(code.flow);
  return code;
}

}  // namespace gemmloom::check
