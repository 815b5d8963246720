#include "jit/ptxas_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom::jit {
namespace {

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
  if (most < 0) throw Error(fmt::format("ptxas did not report the{}:\n{}", unit, log));
  return most;
}

}  // namespace

PtxasReport read_ptxas_report(std::string_view log) {
  return {
      .registers = largest(log, " registers"),
      .spill_bytes = largest(log, " bytes spill stores") + largest(log, " bytes spill loads"),
      .stack_bytes = largest(log, " bytes stack frame"),
      .serialized_wgmma = log.find("wgmma.mma_async instructions are serialized") != nowhere,
      .ignored_setmaxnreg = log.find("'setmaxnreg' ignored") != nowhere,
  };
}

}  // namespace gemmloom::jit
