// The operands of a workload in a device's memory, with poison all around them.
#pragma once

#include "backend/device.hpp"
#include "workload/workload.hpp"

namespace gemmloom::tools {

/// Before and after each operand.
constexpr int64_t guard_bytes = 1024;

/// A number made of these bytes is not the NaN that a GPU produces. It is a NaN in every type but
/// the integers, FP4 and FNUZ, where it is not 0.
constexpr std::uint8_t poison = 0xff;

/// Grids of scales are seen as rows x K. The expression's tensors come last.
enum class Role : std::size_t {
  a,
  b,
  c,
  d,
  bias,
  residual,
  a_scales,
  a_zero_points,
  a_group_index,
  a_outer_scales,
  b_scales,
  b_zero_points,
  b_group_index,
  b_outer_scales,
  d_scales,
  preshuffled_b,
  group_sizes,
  a_rows,
  first_tensor
};

inline Role tensor_role(std::size_t index) {
  return static_cast<Role>(static_cast<std::size_t>(Role::first_tensor) + index);
}

struct ScaleRoles {
  Role values, zero_points, group_index, outer;
};
/// Those of A or B.
constexpr ScaleRoles scale_roles(Role factor) {
  return factor == Role::a ? ScaleRoles{Role::a_scales, Role::a_zero_points, Role::a_group_index,
                                        Role::a_outer_scales}
                           : ScaleRoles{Role::b_scales, Role::b_zero_points, Role::b_group_index,
                                        Role::b_outer_scales};
}

/// Throws at once if the host has less memory than `bytes`.
void require_host_memory(double bytes);

/// Device memory full of poison; null if `bytes` is 0.
Memory allocate_poisoned(Device& device, std::size_t bytes);

/// Guard bytes, the gaps between rows, and the elements all start as poison. `verify` fills in the
/// inputs.
class Fixture {
 public:
  /// More than one set is for timing, where a call must not find its operands in L2.
  Fixture(Device& device, const Workload& workload, int sets = 1);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] int sets() const { return sets_; }

  /// What a plan's `run` takes. What the problem does not read is null.
  [[nodiscard]] Operands operands(int set = 0) const;
  /// Where C or the residual is D itself, its view is a spare copy of what D held before.
  [[nodiscard]] View view(Role role, int set = 0) const;
  /// The first set's matrix, with its guards.
  [[nodiscard]] std::span<std::byte> buffer(Role role) const;

  /// Makes the first set's preshuffled B from its plain one, if the problem has one.
  void preshuffle() const;
  /// Copies the first set over the others.
  void replicate() const;

 private:
  struct Matrix {
    View view;
    Memory memory;
    std::size_t lead = 0;   // bytes before the first element
    std::size_t pitch = 0;  // bytes from one set to the next
  };
  [[nodiscard]] const Matrix& matrix(Role role) const;

  Device* device_;
  Workload workload_;
  int sets_;
  std::array<Matrix, static_cast<std::size_t>(Role::first_tensor) + max_epilogue_tensors> matrices_;
};

}  // namespace gemmloom::tools
