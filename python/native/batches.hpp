// A call's arrays by their roles, and the batched products that they come to.
#pragma once

#include <array>
#include "array.hpp"

namespace gemmloom::python {

/// The epilogue's tensors take the last numbers, from `tensor` up.
enum class Role : std::uint8_t {
  a,
  b,
  c,
  d,
  bias,
  residual,
  a_scale,
  a_zero_point,
  a_group_index,
  a_outer,
  b_scale,
  b_zero_point,
  b_group_index,
  b_outer,
  d_scale,
  d_outer,
  tensor
};
constexpr std::size_t role_count = static_cast<std::size_t>(Role::tensor) + max_epilogue_tensors;

constexpr Role operator+(Role role, std::size_t steps) {
  return static_cast<Role>(static_cast<std::size_t>(role) + steps);
}

/// For A, B or D. The zero points, the group index and the outer scale of A and of B come next.
constexpr Role scale_of(Role role) {
  return role == Role::a ? Role::a_scale : role == Role::b ? Role::b_scale : Role::d_scale;
}

template <class T>
struct ByRole {
  std::array<T, role_count> values{};

  T& operator[](Role role) { return values[static_cast<std::size_t>(role)]; }
  const T& operator[](Role role) const { return values[static_cast<std::size_t>(role)]; }
};

/// A role that the call lacks has a view with no rows.
using Views = ByRole<View>;

/// What one scale covers of an array's last two dimensions. 0 is the whole side.
struct Blocks {
  std::int64_t rows = 0, columns = 0, row_offset = 0, column_offset = 0;

  [[nodiscard]] Blocks transposed() const { return {columns, rows, column_offset, row_offset}; }
  /// The shape of an array's scales.
  [[nodiscard]] Shape grid(Shape shape) const;
};

class ArraySet {
 public:
  struct Entry {
    Role role;
    Array array;
  };

  void add(Role role, const Array& array) {
    entries_.push_back({role, array});
    places_[role] = static_cast<std::uint8_t>(entries_.size());
  }
  /// `to` must be free.
  void recast(Role from, Role to) {
    std::swap(places_[from], places_[to]);
    entries_[places_[to] - 1].role = to;
  }

  [[nodiscard]] bool has(Role role) const { return places_[role] != 0; }
  Array& operator[](Role role) { return entries_[places_[role] - 1].array; }
  const Array& operator[](Role role) const { return entries_[places_[role] - 1].array; }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

  /// With `linear`, B is a weight of N x K.
  [[nodiscard]] Scales scales(const Views& views, Role of, bool linear) const;
  [[nodiscard]] OutputScales output_scales(const Views& views, ScaleRule rule) const;

  Blocks& blocks_of(Role role) {
    return role == Role::a ? a_blocks : role == Role::b ? b_blocks : d_blocks;
  }

  Blocks a_blocks, b_blocks, d_blocks;
  bool b_preshuffled = false;

 private:
  boost::container::static_vector<Entry, role_count> entries_;
  ByRole<std::uint8_t> places_;  // counted from 1
};

/// A single row or column gets the stride that a packed matrix has, so that equal layouts are
/// equal.
View as_packed(View view);

/// Cuts a product whose shapes are checked, and whose result is not empty, into as few batched
/// products as its strides allow. With no B it cuts a conversion of A to D.
class Batches {
 public:
  /// With `linear`, B is a weight of N x K. `arrays` must outlive this.
  Batches(const ArraySet& arrays, bool linear);

  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] Views operator[](std::int64_t index) const;

 private:
  /// A dimension of the result, and each array's stride along it.
  struct Axis {
    std::int64_t extent = 1;
    ByRole<std::int64_t> strides;

    /// Runs on through `outer`, if every array allows it.
    bool absorb(const Axis& outer);
  };

  [[nodiscard]] Axis axis(int index) const;
  [[nodiscard]] bool could_be_rows(const Axis& axis) const;
  [[nodiscard]] View view(Role role, const Axis& m, const Axis& batch) const;

  const ArraySet& arrays_;
  bool linear_;
  int batched_;  // how many of D's dimensions come before its rows
  Views first_;
  PerDimension<Axis> outer_;
};

}  // namespace gemmloom::python
