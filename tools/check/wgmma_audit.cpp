#include "check/sass.hpp"

namespace gemmloom::check {
namespace {

/// For each register, how many groups have been committed since a wgmma took it.
using Ages = std::array<std::uint8_t, 256>;
constexpr std::uint8_t at_rest = 255;

struct RegisterRun {
  int first = 0, count = 0;
};

std::optional<int> register_in(const std::string& operand) {
  if (operand.size() < 2 || operand[0] != 'R' || std::isdigit(operand[1]) == 0) return std::nullopt;
  return std::stoi(operand.substr(1));
}

bool is_wgmma(const SassInstruction& instruction) { return instruction.opcode.ends_with("GMMA"); }

int result_registers(const SassInstruction& instruction) {
  const auto has = [&](const char* modifier) {
    return instruction.modifiers.find(modifier) != std::string::npos;
  };
  const std::string& opcode = instruction.opcode;
  if (is_wgmma(instruction)) return std::stoi(instruction.modifiers.substr(sizeof ".64x" - 1)) / 2;
  if (has(".128.") || (opcode == "LDSM" && has(".4."))) return 4;
  const bool from_pair =
      opcode.starts_with("SHF") || opcode == "F2F";  // names its source's size last
  const bool pair = has(".64.") || has(".WIDE.") || (opcode == "LDSM" && has(".2.")) ||
                    (opcode == "CS2R" && !has(".32.")) || opcode == "DADD" || opcode == "DMUL" ||
                    opcode == "DFMA" ||
                    (from_pair ? instruction.modifiers.starts_with(".F64.") : has(".F64."));
  return pair ? 2 : 1;
}

/// The result comes first, after any predicate. Addresses are in brackets, so stores have none.
RegisterRun written_by(const SassInstruction& instruction) {
  static const std::set<std::string_view> only_read{"BAR",       "BRX", "CALL",
                                                    "NANOSLEEP", "RET", "WARPSYNC"};
  static const std::set<std::string_view> after_predicate{"ATOM", "ATOMG", "LOP3", "SHFL"};
  const std::vector<std::string>& operands = instruction.operands;
  if (operands.empty() || only_read.contains(instruction.opcode)) return {};
  const bool second = after_predicate.contains(instruction.opcode) && operands[0].starts_with('P');
  const std::optional<int> first = register_in(operands.at(second ? 1 : 0));
  return first ? RegisterRun{*first, result_registers(instruction)} : RegisterRun{};
}

Ages after(const SassInstruction& instruction, Ages ages) {
  const std::vector<std::string>& operands = instruction.operands;
  if (is_wgmma(instruction)) {
    const RegisterRun sums = written_by(instruction);
    std::fill_n(&ages.at(sums.first), sums.count, 0);
    if (const std::optional<int> a = register_in(operands.at(1))) std::fill_n(&ages.at(*a), 4, 0);
    if (operands.back() != "gsb0" || instruction.predicated) return ages;
    for (std::uint8_t& age : ages) age += age < at_rest - 1 ? 1 : 0;
  } else if (instruction.opcode == "WARPGROUP" && instruction.modifiers.starts_with(".DEPBAR") &&
             !instruction.predicated) {
    const int pending = std::stoi(operands.back(), nullptr, 16);
    std::ranges::replace_if(
        ages, [&](int age) { return age > pending; }, at_rest);
  }
  return ages;
}

/// The least, over all paths to each instruction.
std::vector<std::optional<Ages>> ages_before(const SassCode& code) {
  std::vector<std::optional<Ages>> before(code.flow.size());
  if (before.empty()) return before;
  before[0].emplace().fill(at_rest);
  for (std::set<int> changed{0}; !changed.empty();) {
    const int at = changed.extract(changed.begin()).value();
    const Ages out = after(code.instructions[at], before[at].value());
    for (const int next : code.flow[at].successors) {
      Ages merged = before[next].value_or(out);
      std::ranges::transform(merged, out, merged.begin(), std::ranges::min);
      if (std::exchange(before[next], merged) != merged) changed.insert(next);
    }
  }
  return before;
}

}  // namespace

std::vector<std::string> writes_to_running_wgmma(std::string_view sass) {
  const SassCode code = parse_sass(sass);
  const std::vector<std::optional<Ages>> before = ages_before(code);
  std::vector<std::string> findings;
  for (std::size_t at = 0; at < before.size(); ++at) {
    const SassInstruction& instruction = code.instructions[at];
    if (!before[at] || is_wgmma(instruction)) continue;
    const RegisterRun run = written_by(instruction);
    for (int number = run.first; number < run.first + run.count; ++number) {
      if (before[at]->at(number) == at_rest) continue;
      findings.push_back(fmt::format("{} at {} writes R{}, which a wgmma may still be using",
                                     instruction.opcode, instruction.address, number));
      break;
    }
  }
  return findings;
}

}  // namespace gemmloom::check
