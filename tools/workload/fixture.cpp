#include "workload/fixture.hpp"

#include <unistd.h>

#include "operations/operations.hpp"

namespace gemmloom::tools {

void require_host_memory(double bytes) {
  const double installed =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (bytes > installed)
    fail("too little host memory: this product needs {:.1f} GB of {:.1f} GB", bytes / 1e9,
         installed / 1e9);
}

Memory allocate_poisoned(Device& device, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (device.emulated()) require_host_memory(static_cast<double>(bytes));
  Memory memory = device.allocate(bytes);
  device.fill(memory.get(), poison, bytes);
  return memory;
}

Fixture::Fixture(Device& device, const Workload& workload, int sets)
    : device_(&device), workload_(workload), sets_(sets) {
  const Problem& p = workload.problem;
  double total_bytes = 0;
  const auto lay_out = [&](Role role, DType dtype, int64_t rows, int64_t columns,
                           const Layout& layout, int64_t span, int64_t offset = 0) {
    const int size = element_bytes(dtype);
    if (!layout.aligned && offset * size % 16 == 0) ++offset;
    Matrix& matrix = matrices_.at(static_cast<std::size_t>(role));
    matrix.view = {nullptr,
                   dtype,
                   rows,
                   columns,
                   layout.row_stride,
                   layout.column_stride,
                   p.batch,
                   layout.batch_stride};
    matrix.lead = guard_bytes + offset * size;
    matrix.pitch = ((matrix.lead + span + guard_bytes - 1) / guard_bytes + 1) * guard_bytes;
    total_bytes += static_cast<double>(matrix.pitch) * sets;
  };
  const Offsets& offsets = workload.offsets;
  const DType addend = p.addend_type();
  const int64_t columns = p.d_columns();
  const int64_t a_columns = is_4_bit(p.input) ? p.k : p.matrix_a().columns;
  lay_out(Role::a, p.input, p.matrix_a().rows, a_columns, p.a, p.memory_of_a().span(), offsets.a);
  lay_out(Role::b, p.b_input, p.k, p.n, p.b, p.matrix_b().span(), offsets.b);
  lay_out(Role::d, p.output, p.m, columns, p.d, p.matrix_d().span(), offsets.d);
  if (p.reads_c) lay_out(Role::c, addend, p.m, columns, p.c, p.matrix_c().span(), offsets.c);
  if (p.has_bias)
    lay_out(Role::bias, p.bias_type(), 1, p.n, p.bias, p.matrix_bias().span(), offsets.bias);
  if (p.has_residual) {
    lay_out(Role::residual, addend, p.m, columns, p.residual, p.matrix_residual().span(),
            offsets.residual);
  }

  // These start aligned, as an allocator leaves them, though the problem does not promise it.
  const auto lay_out_further = [&](Role role, DType dtype, gemmloom::Matrix of) {
    of.layout.aligned = true;
    lay_out(role, dtype, of.rows, of.columns, of.layout, of.span());
  };
  const auto lay_out_indices = [&](Role role, int64_t count) {
    lay_out_further(role, DType::int32, {1, count, 1, element_bytes(DType::int32), {count, 1}});
  };
  const auto lay_out_scales = [&](const ScaleGrid& grid, const ScaleRoles& roles) {
    if (grid.present()) lay_out_further(roles.values, grid.dtype, grid.matrix(p.batch));
    if (grid.has_zero_points) {
      lay_out_further(roles.zero_points, DType::int8, grid.zero_point_matrix(p.batch));
    }
    if (grid.outer_rows > 0) lay_out_further(roles.outer, DType::f32, grid.outer_matrix(p.batch));
    if (grid.has_group_index) lay_out_indices(roles.group_index, p.k);
  };
  lay_out_scales(p.a_scales, scale_roles(Role::a));
  lay_out_scales(p.b_scales, scale_roles(Role::b));
  lay_out_scales(p.d_scales, {Role::d_scales});
  for (std::size_t i = 0; i < p.tensors.size(); ++i) {
    lay_out_further(tensor_role(i), p.tensors[i].dtype, p.matrix_of(p.tensors[i]));
  }
  if (p.grouping != Grouping::none) lay_out_indices(Role::group_sizes, p.batch);
  if (p.gathered_from > 0) lay_out_indices(Role::a_rows, p.gathered());
  if (p.b_preshuffled) {
    const auto bytes = static_cast<int64_t>(preshuffled_bytes(device.chip(), p));
    lay_out(Role::preshuffled_b, DType::int8, 1, bytes, {bytes, 1}, bytes);
  }

  if (device.emulated()) require_host_memory(total_bytes);
  for (Matrix& matrix : matrices_) matrix.memory = allocate_poisoned(device, matrix.pitch * sets);
}

const Fixture::Matrix& Fixture::matrix(Role role) const {
  return matrices_.at(static_cast<std::size_t>(role));
}

View Fixture::view(Role role, int set) const {
  const Matrix& of = matrix(role);
  View view = of.view;
  if (of.memory) view.data = of.memory.get() + of.pitch * set + of.lead;
  return view;
}

Operands Fixture::operands(int set) const {
  const auto addend = [&](Role role, bool is_d) {
    return view(is_d && matrix(role).memory ? Role::d : role, set).data;
  };
  const auto scales = [&](Role factor) {
    const ScaleRoles roles = scale_roles(factor);
    return Operands::ScalePointers{view(roles.values, set).data, view(roles.zero_points, set).data,
                                   view(roles.group_index, set).data, view(roles.outer, set).data};
  };
  Operands operands{
      .a = view(Role::a, set).data,
      .b = view(workload_.problem.b_preshuffled ? Role::preshuffled_b : Role::b, set).data,
      .c = addend(Role::c, workload_.c_is_d),
      .d = view(Role::d, set).data,
      .alpha = workload_.alpha,
      .beta = workload_.beta,
      .bias = view(Role::bias, set).data,
      .residual = addend(Role::residual, workload_.residual_is_d),
      .a_scales = scales(Role::a),
      .b_scales = scales(Role::b),
      .d_scales = view(Role::d_scales, set).data,
      .group_sizes = view(Role::group_sizes, set).data,
      .a_rows = view(Role::a_rows, set).data};
  for (std::size_t i = 0; i < operands.tensors.size(); ++i) {
    operands.tensors[i] = view(tensor_role(i), set).data;
  }
  return operands;
}

void Fixture::preshuffle() const {
  if (!workload_.problem.b_preshuffled) return;
  Program program(*device_);
  add_preshuffle(program, workload_.problem, view(Role::b).data, view(Role::preshuffled_b).data);
  program.run(nullptr);
  device_->synchronize();
}

std::span<std::byte> Fixture::buffer(Role role) const {
  return {matrix(role).memory.get(), matrix(role).pitch};
}

void Fixture::replicate() const {
  for (const Matrix& matrix : matrices_) {
    for (int done = 1; matrix.memory && done < sets_; done *= 2) {
      device_->copy(matrix.memory.get() + matrix.pitch * done, matrix.memory.get(),
                    matrix.pitch * std::min(done, sets_ - done));
    }
  }
}

}  // namespace gemmloom::tools
