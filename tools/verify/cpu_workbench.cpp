#include <algorithm>
#include <array>

#include "jit/compile.hpp"
#include "verify/tiles.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

using plain::Index;
using plain::Tally;
using plain::tile_edge;

/// Calls body(index, tally) for each index below `count`; on all cores if there are more than
/// `grain`. The sum does not depend on how many cores there are.
template <class Body>
Tally for_each(Index count, Index grain, Body body) {
  const Index share = std::max(grain, count / 1024);
  std::vector<Tally> tallies((count + share - 1) / share);
  jit::parallel_for(tallies.size(), [&](std::size_t part) {
    const Index first = static_cast<Index>(part) * share;
    Tally tally{};
    for (Index i = first; i < std::min(first + share, count); ++i) body(i, tally);
    tallies[part] = tally;
  });
  return sum_of(tallies);
}

void compare_tile(const plain::Comparison& task, const plain::Place& at, Tally& tally) {
  const plain::Share share = task.share_of(at.matrix);
  const Index rows = std::min<Index>(tile_edge, share.row_end - at.row);
  if (rows <= 0) return;
  const Index columns = std::min<Index>(tile_edge, task.b.columns - at.column);
  using Line = std::array<double, tile_edge>;
  std::vector<Line> sums(rows);
  Line b{};
  for (Index k = share.first_k; k < share.k_end; ++k) {
    for (Index j = 0; j < columns; ++j) b[j] = task.b_value(at.matrix, at.column + j, k);
    for (Index i = 0; i < rows; ++i) {
      const double a = task.a_value(at.matrix, at.row + i, k);
      for (Index j = 0; j < tile_edge; ++j) sums[i][j] += a * b[j];  // a fixed count vectorises
    }
  }
  const int step = task.sums_per_element();
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; j += step) {
      const plain::Place element{at.matrix, at.row + i, (at.column + j) / step};
      tally.add(plain::settle(task, element, sums[i][j], sums[i][j + step - 1]));
    }
  }
}

class CpuWorkbench final : public Workbench {
 public:
  void fill(const plain::Filling& filling) override {
    for_each(filling.matrix.count(), element_grain,
             [&](Index i, Tally& /*tally*/) { plain::fill_element(filling, i); });
  }

  Tally compare(const plain::Comparison& task) override {
    return for_each(plain::tile_count(task), 1, [&](Index tile, Tally& tally) {
      compare_tile(task, plain::tile_at(task, tile), tally);
    });
  }

  Tally scan(const plain::Scan& scan) override {
    return for_each(scan.count, element_grain,
                    [&](Index i, Tally& tally) { plain::scan_word(scan, i, tally); });
  }

 private:
  static constexpr Index element_grain = 1 << 16;
};

}  // namespace

std::unique_ptr<Workbench> cpu_workbench() { return std::make_unique<CpuWorkbench>(); }

}  // namespace gemmloom::tools
