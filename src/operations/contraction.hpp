// D = alpha A B + beta C for tensors with any indices, as GEMMs and the fewest copies.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "plan/program.hpp"

namespace gemmloom {

struct Contraction {
  enum Term { a, b, d, c, terms };

  /// It is in at least one of A and B, and is in C if it is in D.
  struct Index {
    std::int64_t extent = 1;
    std::array<bool, terms> in{};
    std::array<std::int64_t, terms> strides{};  // 0 where it is not in
  };

  std::vector<Index> indices;
  std::array<const void*, terms> data{};
  DType input = DType::bf16, output = DType::bf16;
};

/// The tensors must have been checked, and declared to `program`.
void add_contraction(Program& program, Contraction contraction, const Options& options);

}  // namespace gemmloom
