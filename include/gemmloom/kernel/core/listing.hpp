// The parameters of a launch that computes a list of unrelated products.
#pragma once

#include "gemmloom/kernel/core/params.hpp"

namespace gemmloom::detail {

/// What sets one product apart. Rows and columns are the kernel's.
struct ListEntry {
  Global a, b, d;
  u32 a_pitch, b_pitch, d_pitch;  // the bytes from one line to the next
  int rows, columns, k;
  u32 first_workgroup;
  FastDivisor tiles_m;
};

struct ListParams {
  static constexpr int capacity = 56;

  u32 ends[capacity];  // of each entry's workgroups; unused ones repeat the last
  ListEntry entries[capacity];
  float alpha;
  double alpha_f64;
};
static_assert(sizeof(ListParams) <= 4096 - 256, "AMD's hidden arguments share a launch's 4 KB");

}  // namespace gemmloom::detail
