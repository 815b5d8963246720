// Checks the pointers of one call.
#include "problem/problem.hpp"

namespace gemmloom {
namespace {

struct Placed {
  Matrix matrix;
  int64_t address;

  Placed(const Matrix& of, const void* first)
      : matrix(of), address(reinterpret_cast<std::intptr_t>(first)) {}
};

void check_pointer(const Placed& placed, std::string_view name) {
  const Matrix& matrix = placed.matrix;
  if (matrix.span() == 0) return;
  if (placed.address == 0) refuse("{} is a null pointer", name);
  if (placed.address % matrix.element_bytes != 0)
    refuse("{} is not aligned to its {}-byte elements", name, matrix.element_bytes);
  if (matrix.layout.aligned && placed.address % 16 != 0)
    refuse(
        "{} is not 16-byte aligned, as it was when the plan was made: make a plan with "
        "this pointer",
        name);
}

/// Whether two matrices are different columns of one wider buffer, as after a split of Q, K and V.
bool side_by_side(const Placed& x, const Placed& y) {
  const Matrix first = x.matrix.by_lines();
  const int64_t pitch = first.layout.row_stride * first.element_bytes;
  const auto width = [&](const Matrix& matrix) {
    const Matrix lines = matrix.by_lines();
    const bool repeats =
        (lines.rows == 1 || lines.layout.row_stride * lines.element_bytes % pitch == 0) &&
        lines.layout.batch_stride * lines.element_bytes % pitch == 0;
    return repeats ? ((lines.columns - 1) * lines.layout.column_stride + 1) * lines.element_bytes
                   : pitch;
  };
  if (pitch == 0) return false;
  const int64_t gap = ((y.address - x.address) % pitch + pitch) % pitch;
  return gap >= width(x.matrix) && pitch - gap >= width(y.matrix);
}

/// Whether their elements take turns, as a gate's and an up projection's may.
bool interleaved(const Placed& x, const Placed& y) {
  int64_t period = 0;
  for (const Matrix& matrix : {x.matrix, y.matrix}) {
    for (const auto& [extent, stride] : {std::pair(matrix.rows, matrix.layout.row_stride),
                                         {matrix.columns, matrix.layout.column_stride},
                                         {matrix.batch, matrix.layout.batch_stride}})
      period = std::gcd(period, extent > 1 ? stride * matrix.element_bytes : 0);
  }
  if (period == 0) return false;
  const int64_t gap = ((y.address - x.address) % period + period) % period;
  return gap >= x.matrix.element_bytes && period - gap >= y.matrix.element_bytes;
}

bool overlap(const Placed& x, const Placed& y) {
  return x.matrix.span() > 0 && x.address < y.address + y.matrix.span() &&
         y.address < x.address + x.matrix.span() && !side_by_side(x, y) && !side_by_side(y, x) &&
         !interleaved(x, y);
}

bool same_elements(const Placed& x, const Placed& y) {
  const Layout& left = x.matrix.layout;
  const Layout& right = y.matrix.layout;
  return x.address == y.address && left.batch_stride == right.batch_stride &&
         (x.matrix.rows == 1 || left.row_stride == right.row_stride) &&
         (x.matrix.columns == 1 || left.column_stride == right.column_stride);
}

Matrix indices(int64_t count) {
  return {1, count, 1, element_bytes(DType::int32), {0, 1, 0, false}};
}

}  // namespace

void add_scale_arguments(std::vector<Argument>& all, const ScaleGrid& grid,
                         const Operands::ScalePointers& pointers, std::string_view of, int64_t k,
                         int64_t batch) {
  if (!grid.present()) return;
  all.push_back({grid.matrix(batch), pointers.values, fmt::format("{}'s scale", of)});
  // Few kernels need MX scales to stay aligned, and their plans see to it.
  all.back().matrix.layout.aligned &= grid.dtype != DType::e8m0;
  if (grid.has_zero_points) {
    all.push_back(
        {grid.zero_point_matrix(batch), pointers.zero_points, fmt::format("{}'s zero point", of)});
  }
  if (grid.outer_rows > 0)
    all.push_back({grid.outer_matrix(batch), pointers.outer, fmt::format("{}'s outer scale", of)});
  if (grid.has_group_index) {
    all.push_back({indices(k), pointers.group_index, fmt::format("{}'s group index", of)});
  }
}

std::vector<Argument> arguments_of(const Problem& problem, const Operands& operands,
                                   const OperandNames& names) {
  std::vector<Argument> all{{problem.memory_of_a(), operands.a, std::string(names.a)},
                            {problem.matrix_b(), operands.b, std::string(names.b)},
                            {problem.memory_of_d(), operands.d, std::string(names.d), true}};
  const auto add = [&](const Matrix& addend, const void* first, std::string_view name, bool whole) {
    if (addend.span() > 0)
      all.push_back({addend, first, std::string(name), false, whole && !is_code(problem.output)});
  };
  if (operands.beta != 0) add(problem.matrix_c(), operands.c, names.c, true);
  add(problem.matrix_bias(), operands.bias, names.bias, false);
  add(problem.matrix_residual(), operands.residual, names.residual, true);
  add_scale_arguments(all, problem.a_scales, operands.a_scales, "A", problem.k, problem.batch);
  add_scale_arguments(all, problem.b_scales, operands.b_scales, "B", problem.k, problem.batch);
  add_scale_arguments(all, problem.d_scales, {operands.d_scales}, "D", 0, problem.batch);
  if (problem.d_scales.present()) all.back().written = problem.d_scale_rule != ScaleRule::given;
  for (std::size_t i = 0; i < problem.tensors.size(); ++i) {
    const NamedTensor& tensor = problem.tensors[i];
    all.push_back(
        {problem.matrix_of(tensor), operands.tensors.at(i),
         fmt::format("the epilogue's {} '{}'", tensor.written ? "output" : "tensor", tensor.name),
         tensor.written});
  }
  if (problem.grouping != Grouping::none)
    all.push_back({indices(problem.batch), operands.group_sizes, "the groups' sizes"});
  if (problem.gathered_from > 0)
    all.push_back({indices(problem.gathered()), operands.a_rows, "a_rows"});
  return all;
}

void check_arguments(const std::vector<Argument>& arguments) {
  for (const Argument& argument : arguments)
    check_pointer({argument.matrix, argument.first}, argument.name);
  for (const Argument& result : arguments) {
    for (const Argument& other : arguments) {
      if (!result.written || &other == &result) continue;
      const Placed input(other.matrix, other.first), written(result.matrix, result.first);
      if (!overlap(input, written)) continue;
      if (!other.may_be_result)
        refuse("{0} overlaps {1}: give {0} memory of its own", result.name, other.name);
      if (!same_elements(input, written))
        refuse(
            "{0} overlaps {1}: {1} must be exactly {0}, with the same strides, or lie apart from "
            "it",
            result.name, other.name);
    }
  }
}

void check_operands(const Problem& problem, const Operands& operands, const OperandNames& names) {
  if (operands.beta != 0 && !problem.reads_c)
    refuse("beta is not 0, but the plan was made with beta = 0 and so does not read C");
  if (problem.output == DType::int32 && operands.alpha != 1)
    refuse("an int32 result takes no alpha");
  if (problem.empty()) return;
  const auto refuse_unplanned = [](bool planned, const void* pointer, std::string_view name) {
    if (planned || pointer == nullptr) return;
    refuse("{} has a pointer, but the product was described without it", name);
  };
  refuse_unplanned(problem.has_bias, operands.bias, names.bias);
  refuse_unplanned(problem.has_residual, operands.residual, names.residual);
  const auto check_scales = [&](const ScaleGrid& grid, const Operands::ScalePointers& pointers,
                                const std::string& of) {
    if (problem.k == 0) return;
    refuse_unplanned(grid.present(), pointers.values, of + "scale");
    refuse_unplanned(grid.has_zero_points, pointers.zero_points, of + "zero point");
    refuse_unplanned(grid.has_group_index, pointers.group_index, of + "group index");
    refuse_unplanned(grid.outer_rows > 0, pointers.outer, of + "outer scale");
  };
  check_scales(problem.a_scales, operands.a_scales, "A's ");
  check_scales(problem.b_scales, operands.b_scales, "B's ");
  refuse_unplanned(problem.grouping != Grouping::none, operands.group_sizes, "the groups' sizes");
  refuse_unplanned(problem.gathered_from > 0, operands.a_rows, "a_rows");
  refuse_unplanned(problem.d_scales.present(), operands.d_scales, "D's scale");

  check_arguments(arguments_of(problem, operands, names));
}

}  // namespace gemmloom
