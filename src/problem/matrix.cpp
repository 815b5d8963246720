// How a problem's matrices lie in memory.
#include "problem/problem.hpp"

namespace gemmloom {
namespace {

Matrix make_matrix(int64_t rows, int64_t columns, int64_t batch, DType dtype,
                   const Layout& layout) {
  const bool broadcast = layout.batch_stride == 0 && batch > 1;
  return {rows, columns, broadcast ? 1 : batch, element_bytes(dtype), layout};
}

}  // namespace

Matrix in_units(Matrix matrix, DType dtype) {
  if (!is_4_bit(dtype)) return matrix;
  matrix.columns = (matrix.columns + 1) / 2;
  matrix.layout = {matrix.layout.row_stride / 2, 1, matrix.layout.batch_stride / 2,
                   matrix.layout.aligned};
  return matrix;
}

Matrix Matrix::transposed() const {
  return {columns, rows, batch, element_bytes,
          Layout{layout.column_stride, layout.row_stride, layout.batch_stride, layout.aligned}};
}

bool Matrix::column_major() const {
  if (rows <= 1) return false;
  return columns <= 1 ? layout.row_stride == 1 : layout.row_stride < layout.column_stride;
}

bool Matrix::has_aligned_lines() const {
  const Matrix lines = by_lines();
  const auto steps_by_vectors = [&](int64_t extent, int64_t stride) {
    return extent <= 1 || stride * element_bytes % 16 == 0;
  };
  return layout.aligned && (lines.columns <= 1 || lines.layout.column_stride == 1) &&
         steps_by_vectors(lines.rows, lines.layout.row_stride) &&
         steps_by_vectors(batch, layout.batch_stride);
}

bool Matrix::has_whole_vectors() const {
  return has_aligned_lines() && by_lines().columns * element_bytes % 16 == 0;
}

int64_t Matrix::span() const {
  if (rows == 0 || columns == 0 || batch == 0) return 0;
  return ((rows - 1) * layout.row_stride + (columns - 1) * layout.column_stride +
          (batch - 1) * layout.batch_stride + 1) *
         element_bytes;
}

Matrix ScaleGrid::matrix(int64_t batch) const {
  return make_matrix(rows, columns, batch, dtype, values);
}
Matrix ScaleGrid::zero_point_matrix(int64_t batch) const {
  return make_matrix(rows, columns, has_zero_points ? batch : 0, DType::int8, zero_points);
}

Matrix ScaleGrid::outer_matrix(int64_t batch) const {
  return make_matrix(outer_rows, 1, batch, DType::f32, outer);
}

DType Problem::addend_type() const { return is_code(output) ? DType::bf16 : output; }

double Problem::multiply_adds() const {
  const bool shared = grouping == Grouping::rows || grouping == Grouping::depth;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double depth = shared ? real(k) : real(k) * real(batch);
  // A product with no depth still writes its results.
  return real(m) * real(n) * std::max(depth, grouping == Grouping::rows ? 1 : real(batch));
}

Matrix Problem::matrix_a() const {
  Matrix matrix = make_matrix(m, k, batch, input, a);
  if (gathered_from > 0)
    (grouping == Grouping::depth ? matrix.columns : matrix.rows) = gathered_from;
  return in_units(matrix, input);
}
Matrix Problem::memory_of_a() const {
  if (!fold.present()) return matrix_a();
  return make_matrix(1, m == 0 || k == 0 ? 0 : fold.span(), batch, input,
                     {0, 1, a.batch_stride, a.aligned});
}
Matrix Problem::matrix_b() const {
  return in_units(make_matrix(k, n, batch, b_input, b).transposed(), b_input).transposed();
}
Matrix Problem::matrix_c() const {
  return make_matrix(m, n, reads_c ? batch : 0, addend_type(), c);
}
Matrix Problem::matrix_d() const { return make_matrix(m, d_columns(), batch, output, d); }
Matrix Problem::memory_of_d() const {
  Matrix matrix = matrix_d();
  if (!scatter.empty() && m > 0) {
    matrix.rows = 1;
    for (const auto& [count, step] : scatter) matrix.rows += (count - 1) * step;
  }
  return matrix;
}
Matrix Problem::matrix_bias() const {
  return make_matrix(1, n, has_bias ? batch : 0, bias_type(), bias);
}
Matrix Problem::matrix_residual() const {
  return make_matrix(m, d_columns(), has_residual ? batch : 0, addend_type(), residual);
}
Matrix Problem::matrix_of(const NamedTensor& tensor) const {
  return make_matrix(m, d_columns(), batch, tensor.dtype, tensor.layout);
}
bool Problem::moves_by_vectors(const NamedTensor& tensor) const {
  return tensor.layout.column_stride == 1 && d_columns() > 1 &&
         matrix_of(tensor).has_whole_vectors();
}

}  // namespace gemmloom
