#include "check/sass.hpp"

#include "support/files.hpp"
#include "support/process.hpp"

#include <charconv>
#include <iterator>
#include <sstream>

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

using Subset = std::vector<bool>;

int count(const SassCode& code, const Subset& among, const Kind& kind) {
  int found = 0;
  for (std::size_t i = 0; i < among.size(); ++i) {
    if (among[i] && kind.opcodes.contains(code.instructions[i].opcode)) ++found;
  }
  return found;
}

Subset hot_loop(const SassCode& code) {
  const bool has_matrix = count(code, Subset(code.flow.size(), true), kinds()[0]) > 0;
  const Kind& multiplies = kinds()[has_matrix ? 0 : 1];
  std::vector<int> work(code.instructions.size());
  for (std::size_t i = 0; i < work.size(); ++i) {
    work[i] = multiplies.opcodes.contains(code.instructions[i].opcode) ? 1 : 0;
  }
  return hottest_loop(code.flow, work).value_or(Loop{}).body;
}

constexpr auto nowhere = std::string_view::npos;

/// The largest number that stands right before `unit`.
int largest(std::string_view log, std::string_view unit) {
  int most = -1;
  for (auto end = log.find(unit); end != nowhere; end = log.find(unit, end + 1)) {
    const auto begin = log.substr(0, end).find_last_not_of("0123456789") + 1;
    int value = -1;
    std::from_chars(&log[begin], &log[end], value);
    most = std::max(most, value);
  }
  if (most < 0) fail("ptxas did not report the{}:\n{}", unit, log);
  return most;
}

}  // namespace

std::optional<std::string> disassemble(const Binary& cubin) {
  const auto nvdisasm = find_program("nvdisasm");
  if (!nvdisasm) return std::nullopt;
  TemporaryFolder folder;
  ProgramResult result =
      run_program(*nvdisasm, {"--print-code", folder.add("kernel.cubin", cubin.image)});
  if (result.status != 0) fail("nvdisasm failed: {}", result.output);
  return std::move(result.output);
}

std::vector<InstructionCount> count_hot_loop(std::string_view sass) {
  const SassCode code = parse_sass(sass);
  const Subset loop = hot_loop(code);
  std::vector<InstructionCount> counts{
      {"instructions", static_cast<int>(std::count(loop.begin(), loop.end(), true))}};
  for (const Kind& kind : kinds()) counts.push_back({kind.name, count(code, loop, kind)});
  return counts;
}

PtxasReport read_ptxas_report(std::string_view log) {
  return {
      .registers = largest(log, " registers"),
      .spill_bytes = largest(log, " bytes spill stores") + largest(log, " bytes spill loads"),
      .stack_bytes = largest(log, " bytes stack frame"),
      .serialized_wgmma = log.find("wgmma.mma_async instructions are serialized") != nowhere,
      .ignored_setmaxnreg = log.find("'setmaxnreg' ignored") != nowhere,
  };
}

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
