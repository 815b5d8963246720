// How long the selector takes over each product of a sheet. It needs no GPU.
//
//   build/bench/choosing bench/dense.csv [CHIP]
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "measure/timing.hpp"
#include "select/selector.hpp"
#include "select/weight.hpp"
#include "verify/sheet.hpp"

namespace gemmloom {
namespace {

double time_choice(const Workload& gemm, const Chip& chip) {
  const auto start = std::chrono::steady_clock::now();
  choose_config(gemm.problem, chip, "", gemm.limits);
  const auto stop = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::micro>(stop - start).count();
}

void summarise(const char* what, const std::vector<double>& times) {
  if (times.empty()) return;
  fmt::print("{}: typically {:.1f} us, most {:.1f} us\n", what, tools::time_of(times).microseconds,
             std::ranges::max(times));
}

/// Only menus are remembered, so each later call does what one at a new M would.
void time_sheet(const char* file, const Chip& chip) {
  std::vector<double> plannings, repeats;
  std::set<Weight> weights;
  fmt::print("{:>10} {:>10}\n", "first, us", "later, us");
  for (const tools::SheetRow& row : tools::read_sheet(file).rows) {
    for (const Workload& gemm : row.gemms(chip, "")) {
      const double first = time_choice(gemm, chip);
      const std::optional<Weight> weight = Weight::of(gemm.problem, gemm.limits.batch_invariant);
      if (weight && weights.insert(*weight).second) plannings.push_back(first);
      std::vector<double> times(9);
      for (double& time : times) time = time_choice(gemm, chip);
      repeats.push_back(tools::time_of(times).microseconds);
      fmt::print("{:10.1f} {:10.1f}  {}\n", first, repeats.back(), row.summary());
    }
  }
  summarise("a weight's first product", plannings);
  summarise("later ones", repeats);
}

}  // namespace
}  // namespace gemmloom

int main(int argc, char** argv) {
  try {
    if (argc < 2 || argc > 3) throw gemmloom::Error("usage: choosing SHEET.csv [CHIP]");
    gemmloom::time_sheet(argv[1], gemmloom::find_chip(argc > 2 ? argv[2] : "h100"));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
