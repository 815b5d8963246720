// Makes the plots of docs/performance.md from the results of `gemmloom bench -o`: against
// time or, if all rows have one weight, against M.
//
//   build/bench/report RESULTS.csv PLOT.svg
#include "cli/plot.hpp"
#include "measure/comparison.hpp"
#include "support/files.hpp"

namespace gemmloom::tools {
namespace {

void write_report(const std::string& file, const std::string& plot_name) {
  const std::filesystem::path plot_path = plot_file(plot_name, {file});
  const std::vector<Measurement> results = read_results(file);
  const Measurement& first = results.front();
  if (first.vendors.empty()) throw Error(first.row.place + ": no vendor's library was timed");
  const std::string& peer = first.vendors.begin()->first;

  const Problem& weight = first.row.workload.problem;
  const bool by_m =
      results.size() > 1 && std::ranges::all_of(results, [&](const Measurement& it) {
        return it.row.workload.problem.n == weight.n && it.row.workload.problem.k == weight.k;
      });
  Plot plot{fmt::format("Over {}, on {}", peer, first.device),
            by_m ? fmt::format("M, for N = {} and K = {}", weight.n, weight.k)
                 : "our time in microseconds",
            "the peer's time over ours"};
  for (const Measurement& it : results) {
    const SheetRow& row = it.row;
    // A report that left a row out would flatter us.
    if (!it.microseconds || !it.vendors.contains(peer))
      fail("{}: the row is wrong, or was not timed beside {}", row.place, peer);
    const double time = *it.microseconds;
    const double speedup = it.vendors.at(peer) / time;
    const double x = by_m ? static_cast<double>(row.workload.problem.m) : time;
    plot.add(peer, {x, 1}, true);
    plot.add(by_m ? "gemmloom" : row.group, {x, speedup, row.name + ' ' + row.summary()}, by_m);
  }
  replace_file(plot_path, plot.svg());
}

}  // namespace
}  // namespace gemmloom::tools

int main(int argc, char** argv) try {
  if (argc != 3) throw gemmloom::Error("usage: report RESULTS.csv PLOT.svg");
  gemmloom::tools::write_report(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
