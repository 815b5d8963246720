// Workbenches that compute their reference on the CPU: for its own memory, or a GPU's through
// copies.
#include "verify/workbench.hpp"

#include <list>

namespace gemmloom::tools {
namespace {

using plain::Index;
using plain::Tally;
using plain::tile_edge;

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

Index bytes_of(const plain::Matrix& matrix, Index elements_beyond = 0) {
  if (!matrix.present() || matrix.count() == 0) return 0;
  const Index elements =
      matrix.offset(matrix.batch - 1, matrix.rows - 1, matrix.columns - 1) + 1 + elements_beyond;
  return plain::is_nibble(matrix.format) ? (elements + 1) / 2 : elements * size_of(matrix.format);
}

class HostWorkbench final : public Workbench {
 public:
  explicit HostWorkbench(Device& device) : device_(device), gpu_(gpu_workbench(device)) {}

  void fill(const plain::Filling& filling) override { gpu_->fill(filling); }
  plain::Tally scan(const plain::Scan& scan) override { return gpu_->scan(scan); }

  plain::Tally compare(const plain::Comparison& given) override {
    plain::Comparison task = given;
    std::vector<plain::Matrix*> matrices = {&task.a,         &task.b,           &task.c,
                                            &task.d,         &task.bias,        &task.residual,
                                            &task.arguments, &task.group_sizes, &task.a_rows};
    for (plain::Scaling* scaling : {&task.a_scaling, &task.b_scaling, &task.d_scaling}) {
      matrices.insert(matrices.end(), {&scaling->values, &scaling->zero_points,
                                       &scaling->group_index, &scaling->outer});
    }
    const Index evaluated_bytes = bytes_of(task.evaluated, task.pushed_count * task.pushed_step);
    const plain::Matrix& scales = task.d_scaling.values;
    const Index witnesses = (task.d_matrix(scales.batch - 1) + 1) * scales.rows * scales.columns;
    const Index witness_bytes =
        task.witnesses == nullptr ? 0 : witnesses * Index{sizeof(plain::Word)};
    Index total = evaluated_bytes + witness_bytes;
    for (const plain::Matrix* matrix : matrices) total += bytes_of(*matrix);
    require_host_memory(static_cast<double>(total));

    std::list<std::vector<std::byte>> copies;
    const auto download = [&](void* first, Index bytes) -> void* {
      if (bytes == 0) return first;
      device_.copy(copies.emplace_back(bytes).data(), first, bytes);
      return copies.back().data();
    };
    for (plain::Matrix* matrix : matrices)
      matrix->first = download(matrix->first, bytes_of(*matrix));
    task.evaluated.first = download(task.evaluated.first, evaluated_bytes);
    task.witnesses = static_cast<plain::Word*>(download(task.witnesses, witness_bytes));

    const plain::Tally tally = cpu_workbench()->compare(task);
    if (witness_bytes > 0) device_.copy(given.witnesses, task.witnesses, witness_bytes);
    if (const Index bytes = bytes_of(task.arguments); bytes > 0) {
      device_.copy(given.arguments.first, task.arguments.first, bytes);
    }
    return tally;
  }

 private:
  Device& device_;
  std::unique_ptr<Workbench> gpu_;
};

}  // namespace

std::unique_ptr<Workbench> cpu_workbench() { return std::make_unique<CpuWorkbench>(); }

std::unique_ptr<Workbench> host_workbench(Device& device) {
  return std::make_unique<HostWorkbench>(device);
}

}  // namespace gemmloom::tools
