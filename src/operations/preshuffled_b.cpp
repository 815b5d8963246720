#include "operations/preshuffled_b.hpp"

#include <fmt/core.h>

#include "operations/preshuffle.hpp"

namespace gemmloom {
namespace {

ConstView view_of(const void* data, DType dtype, const Matrix& matrix) {
  const Layout& layout = matrix.layout;
  return {data,
          dtype,
          matrix.rows,
          matrix.columns,
          layout.row_stride,
          layout.column_stride,
          matrix.batch,
          layout.batch_stride};
}

ConstView b_of(const Problem& problem, const void* data) {
  return view_of(data, problem.b_input,
                 {problem.k, problem.n, problem.matrix_b().batch, 0, problem.b});
}

Options options_of(const Problem& problem, const Operands::ScalePointers& pointers) {
  ScaleGrid grid = problem.b_scales;
  // A checker's trial may have more scales than its K needs.
  if (grid.block_k > 0) grid.columns = (grid.k_offset + problem.k - 1) / grid.block_k + 1;
  Options options{
      .a_scales = {{.dtype = problem.a_scales.dtype, .rows = 1}, 1, problem.a_scales.block_k},
      .gate = problem.gate};
  if (!grid.present()) return options;
  options.b_scales = {view_of(pointers.values, grid.dtype, grid.matrix(problem.batch).transposed()),
                      grid.block_k, grid.block_rows, grid.k_offset, grid.row_offset};
  if (grid.has_zero_points) {
    options.b_scales.zero_points = view_of(pointers.zero_points, DType::int8,
                                           grid.zero_point_matrix(problem.batch).transposed());
  }
  if (grid.has_group_index) {
    options.b_scales.group_index = {pointers.group_index, DType::int32, 1, problem.k, 0, 1};
  }
  return options;
}

}  // namespace

std::size_t preshuffled_b_bytes(const Chip& chip, const Problem& problem) {
  if (problem.matrix_b().span() == 0) return 0;
  const std::size_t bytes =
      preshuffled_bytes(chip, problem.input, b_of(problem, nullptr), options_of(problem, {}));
  if (bytes > 0) return bytes;
  throw InvalidArgument(
      fmt::format("{} reads this B best as it is, so it cannot be preshuffled", chip.name));
}

void preshuffle_b(Device& device, const Problem& problem, const Operands& from, void* to) {
  if (problem.matrix_b().span() == 0) return;
  preshuffle(device, problem.input, b_of(problem, from.b), to, options_of(problem, from.b_scales));
}

}  // namespace gemmloom
