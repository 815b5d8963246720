// Makes the plots of docs/performance.md from the results of `gemmloom bench -o`.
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

  Plot plot{fmt::format("Over {}, on {}", peer, first.device), "our time in microseconds",
            "the peer's time over ours"};
  for (const Measurement& it : results) {
    const SheetRow& row = it.row;
    // A report that left a row out would flatter us.
    if (!it.microseconds || !it.vendors.contains(peer))
      fail("{}: the row is wrong, or was not timed beside {}", row.place, peer);
    const double time = *it.microseconds;
    const double speedup = it.vendors.at(peer) / time;
    plot.add(peer, {time, 1}, true);
    plot.add(row.group, {time, speedup, row.name + ' ' + row.summary()});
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
