#include "check/amd/code.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <sstream>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom::check::amd {
namespace {

std::string last_word(const std::string& text) { return text.substr(text.rfind(' ') + 1); }

/// A jump of over 128 KiB is s_getpc, an addition of the distance in two halves, and s_setpc.
std::optional<int> far_target(const std::vector<Instruction>& code, int jump) {
  constexpr int longest_sequence = 8;  // with waits between its steps
  std::optional<std::int32_t> distance;
  for (int at = jump - 1; at >= 0 && at > jump - longest_sequence; --at) {
    const std::string& text = code[at].text;
    if (text.starts_with("s_add_u32") || text.starts_with("s_add_co_u32")) {
      distance = static_cast<std::int32_t>(std::strtoll(last_word(text).c_str(), nullptr, 0));
    }
    if (!distance || !text.starts_with("s_getpc")) continue;
    const std::uint64_t address = code[at + 1].address + *distance;
    const auto found = std::ranges::find(code, address, &Instruction::address);
    if (found != code.end()) return static_cast<int>(found - code.begin());
  }
  return std::nullopt;
}

FlowGraph follow_jumps(std::vector<Instruction>& code, const std::map<std::string, int>& labels) {
  FlowGraph flow(code.size());
  for (int at = 0; at < std::ssize(code); ++at) {
    const std::string& text = code[at].text;
    const bool far = text.starts_with("s_setpc");
    const bool always = far || text.starts_with("s_branch");
    if (!always && code[at].kind != Kind::end) flow[at].successors.push_back(at + 1);
    if (!always && !text.starts_with("s_cbranch")) continue;
    std::optional<int> target = far ? far_target(code, at) : std::nullopt;
    if (labels.contains(last_word(text))) target = labels.at(last_word(text));
    if (target) {
      flow[at].successors.push_back(*target);
    } else {
      code[at].kind = Kind::opaque;
    }
  }
  link(flow);
  return flow;
}

}  // namespace

Code parse(std::string_view listing, detail::Target target) {
  Code code;
  std::map<std::string, int> labels;
  std::istringstream lines{std::string(listing)};
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(">:")) {
      const std::size_t name = line.find('<') + 1;
      labels[line.substr(name, line.size() - 2 - name)] =
          static_cast<int>(code.instructions.size());
    }
    const std::size_t comment = line.find("//");
    const std::size_t first = line.find_first_not_of(" \t");
    if (comment == std::string::npos || comment == first) continue;
    const std::size_t end = line.find_last_not_of(' ', comment - 1) + 1;
    code.instructions.push_back(decode(std::string_view(line).substr(first, end - first),
                                       std::strtoull(&line[comment + 2], nullptr, 16), target));
  }
  if (code.instructions.empty()) throw Error("the disassembly has no instructions");
  code.flow = follow_jumps(code.instructions, labels);
  return code;
}

}  // namespace gemmloom::check::amd
