// The arrays of one call, each under the part that it plays.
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
  b_scale,
  b_zero_point,
  b_group_index,
  d_scale,
  tensor
};
constexpr std::size_t role_count = static_cast<std::size_t>(Role::tensor) + max_epilogue_tensors;

constexpr Role operator+(Role role, std::size_t steps) {
  return static_cast<Role>(static_cast<std::size_t>(role) + steps);
}

/// For A, B or D. The zero points and the group index of A and of B come next.
constexpr Role scale_of(Role role) {
  return role == Role::a ? Role::a_scale : role == Role::b ? Role::b_scale : Role::d_scale;
}

template <class T>
struct ByRole {
  std::array<T, role_count> values{};

  T& operator[](Role role) { return values[static_cast<std::size_t>(role)]; }
  const T& operator[](Role role) const { return values[static_cast<std::size_t>(role)]; }
};

/// What one scale covers of an array's last two dimensions. 0 is the whole side.
struct Blocks {
  std::int64_t rows = 0, columns = 0, row_offset = 0, column_offset = 0;

  [[nodiscard]] Blocks transposed() const { return {columns, rows, column_offset, row_offset}; }
};

class ArraySet {
 public:
  struct Entry {
    template <class Make>
    Entry(Role its_role, const Make& make) : role(its_role), array(make()) {}
    Role role;
    Array array;
  };

  /// The array that `make` returns is built in place, which a plain product's host time notices.
  template <class Make>
  void emplace(Role role, const Make& make) {
    entries_.emplace_back(role, make);
    places_[role] = static_cast<std::uint8_t>(entries_.size());
  }
  void add(Role role, const Array& array) {
    emplace(role, [&] { return array; });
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

  Blocks& blocks_of(Role role) {
    return role == Role::a ? a_blocks : role == Role::b ? b_blocks : d_blocks;
  }

  Blocks a_blocks, b_blocks, d_blocks;
  bool b_preshuffled = false;

 private:
  boost::container::static_vector<Entry, role_count> entries_;
  ByRole<std::uint8_t> places_;  // counted from 1
};

}  // namespace gemmloom::python
