#include "check/sass.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "check/sass_code.hpp"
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

struct Code {
  std::vector<std::string> opcodes;  // without modifiers
  FlowGraph flow;
};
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
  const SassCode code = parse_sass(sass);
  const Subset loop = hot_loop(code);
  std::vector<InstructionCount> counts{
      {"instructions", static_cast<int>(std::count(loop.begin(), loop.end(), true))}};
  for (const Kind& kind : kinds()) counts.push_back({kind.name, count(code, loop, kind)});
  return counts;
}

}  // namespace gemmloom::check
