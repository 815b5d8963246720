// How long the selector takes over each product of a sheet. It needs no GPU.
//
//   build/bench/choosing bench/dense.csv [CHIP]
#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "cli/sheet.hpp"
#include "cli/timing.hpp"
#include "select/selector.hpp"

namespace gemmloom {
namespace {

void time_sheet(const char* file, const Chip& chip) {
  constexpr int rounds = 9;
  std::vector<double> medians;
  for (const cli::SheetRow& row : cli::read_sheet(file).rows) {
    for (const cli::Workload& gemm : row.gemms(chip, "")) {
      std::vector<double> times;
      for (int round = 0; round < rounds; ++round) {
        const auto start = std::chrono::steady_clock::now();
        choose_config(gemm.problem, chip, "", gemm.limits);
        const auto stop = std::chrono::steady_clock::now();
        times.push_back(std::chrono::duration<double, std::micro>(stop - start).count());
      }
      medians.push_back(cli::time_of(times).microseconds);
      fmt::print("{:8.1f} us  {}\n", medians.back(), row.summary());
    }
  }
  if (medians.empty()) return;
  fmt::print("median {:.1f} us, most {:.1f} us\n", cli::time_of(medians).microseconds,
             std::ranges::max(medians));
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
