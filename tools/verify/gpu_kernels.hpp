// Verification's GPU kernels. NVRTC and clang compile this text after those it includes; a test
// runs it on the CPU. Where there is no CUDA, the names that it takes from CUDA are defined for it.
#pragma once

#include "verify/elements.hpp"

#if defined(__CUDACC__) || defined(__AMDGCN__)
#define GEMMLOOM_UNROLLED _Pragma("unroll")
#define GEMMLOOM_ROLLED _Pragma("unroll 1")
#else
#define GEMMLOOM_UNROLLED
#define GEMMLOOM_ROLLED
#endif

#ifndef GEMMLOOM_SHARED
#define GEMMLOOM_SHARED(Type, name) __shared__ Type name
#endif

namespace gemmloom::tools::plain {

inline int thread() { return static_cast<int>(threadIdx.x); }
inline Index first_item() { return Index{blockIdx.x} * block_threads + thread(); }
inline Index item_step() { return Index{gridDim.x} * block_threads; }

/// Calls `body` with a tally for this thread, then stores the block's sum in its entry of `out`.
template <class Body>
void with_tally(Tally* out, Body body) {
  using Tallies = Tally[block_threads];
  GEMMLOOM_SHARED(Tallies, tallies);
  tallies[thread()] = Tally{};
  body(tallies[thread()]);
  __syncthreads();
  if (thread() != 0) return;
  Tally sum{};
  GEMMLOOM_ROLLED
  for (const Tally& tally : tallies) sum.add(tally);
  out[blockIdx.x] = sum;
}

inline void fill_kernel(const Filling& filling, Tally* /*out*/) {
  for (Index i = first_item(); i < filling.matrix.count(); i += item_step())
    fill_element(filling, i);
}

inline void scan_kernel(const Scan& scan, Tally* out) {
  with_tally(out, [&](Tally& tally) {
    for (Index i = first_item(); i < scan.count; i += item_step()) scan_word(scan, i, tally);
  });
}

template <Format Input>
auto load_as(const Matrix& matrix, Index offset) {
  if constexpr (Input == Format::f64) {
    return matrix.at<double>(offset);
  } else if constexpr (Input == Format::f32) {
    return matrix.at<float>(offset);
  } else if constexpr (Input == Format::f16) {
    return from_f16(matrix.at<unsigned short>(offset));
  } else {
    return from_bf16(matrix.at<unsigned short>(offset));
  }
}

/// A few K of a tile's rows, in shared memory.
template <class Sum>
struct alignas(16) Slab {
  static constexpr int depth = 64 / sizeof(Sum);
  Sum at[depth][tile_edge + 4];  // padded against bank conflicts
};

/// Copies from `operand`, which is rows x K, with zeros past its rows and from `k_end`.
template <Format Input, class Sum>
void load_slab(Slab<Sum>& slab, const Matrix& operand, Index matrix, Index row0, Index k0,
               Index k_end) {
  constexpr int depth = Slab<Sum>::depth;
  constexpr int count = depth * tile_edge / block_threads;
  // Neighbouring threads read neighbouring addresses.
  const bool along_k = operand.column_stride <= operand.row_stride;
  const int row = along_k ? thread() / depth : thread() % tile_edge;
  const int k = along_k ? thread() % depth : thread() / tile_edge;
  const int row_step = along_k ? block_threads / depth : 0;
  const int k_step = along_k ? 0 : block_threads / tile_edge;
  const auto rows_left = static_cast<int>(operand.rows - row0);
  const auto k_left = static_cast<int>(k_end - k0);
  const Index first = operand.offset(matrix, row0 + row, k0 + k);
  const Index step = operand.offset(0, row_step, k_step);

  Sum values[count];
  bool inside[count];
  GEMMLOOM_UNROLLED
  for (int i = 0; i < count; ++i) {
    inside[i] = row + i * row_step < rows_left && k + i * k_step < k_left;
    values[i] = load_as<Input>(operand, inside[i] ? first + i * step : 0);
  }
  GEMMLOOM_UNROLLED
  for (int i = 0; i < count; ++i) {
    slab.at[k + i * k_step][row + i * row_step] = inside[i] ? values[i] : 0;
  }
}

/// The same for any factor, whose value at (row, k) a function gives.
template <class Sum, class Value>
void decode_slab(Slab<Sum>& slab, Index rows, Index columns, Index row0, Index k0, Value value) {
  constexpr int depth = Slab<Sum>::depth;
  GEMMLOOM_ROLLED
  for (int i = thread(); i < depth * tile_edge; i += block_threads) {
    const Index row = row0 + i / depth;
    const Index k = k0 + i % depth;
    slab.at[i % depth][i / depth] = row < rows && k < columns ? static_cast<Sum>(value(row, k)) : 0;
  }
}

/// Each thread owns 8 x 8 outputs: in each direction, two runs of four, half a tile apart.
constexpr int owned = 8;
constexpr int threads_across = tile_edge / owned;
inline int owned_row(int i) {
  return thread() / threads_across * 4 + i / 4 * (tile_edge / 2) + i % 4;
}
inline int owned_column(int j) {
  return thread() % threads_across * 4 + j / 4 * (tile_edge / 2) + j % 4;
}

template <class Sum>
void multiply_slabs(Sum (&sums)[owned * owned], const Slab<Sum>& a, const Slab<Sum>& b) {
  GEMMLOOM_UNROLLED
  for (int k = 0; k < Slab<Sum>::depth; ++k) {
    GEMMLOOM_UNROLLED
    for (int i = 0; i < owned * owned; ++i) {
      sums[i] += a.at[k][owned_row(i / owned)] * b.at[k][owned_column(i % owned)];
    }
  }
}

/// Computes the reference a tile at a time and judges D against it, so that it is never stored.
/// Factors that are not plain are decoded to `Input`, which is then f32 or f64.
template <Format Input, bool PlainFactors = true>
void compare_kernel(const Comparison& task, Tally* out) {
  using Sum = decltype(load_as<Input>(task.a, 0));
  // Runs of this many products are summed in `Sum` and the runs in f64, so that the reference's
  // own error does not grow with K.
  constexpr int run = 256;
  GEMMLOOM_SHARED(Slab<Sum>, a);
  GEMMLOOM_SHARED(Slab<Sum>, b);

  with_tally(out, [&](Tally& tally) {
    for (Index tile = blockIdx.x; tile < tile_count(task); tile += gridDim.x) {
      const Place at = tile_at(task, tile);
      const Share share = task.share_of(at.matrix);
      if (at.row >= share.row_end) continue;
      const Index depth = share.k_end;
      double totals[owned * owned] = {};
      for (Index start = share.first_k; start < depth; start += run) {
        Sum sums[owned * owned] = {};
        GEMMLOOM_ROLLED
        for (Index k = start; k < start + run && k < depth; k += Slab<Sum>::depth) {
          if constexpr (PlainFactors) {
            load_slab<Input>(a, task.a, at.matrix, at.row, k, depth);
            load_slab<Input>(b, task.b.transposed(), at.matrix, at.column, k, depth);
          } else {
            decode_slab(a, share.row_end, depth, at.row, k, [&](Index row, Index along) {
              return task.a_value(at.matrix, row, along);
            });
            decode_slab(b, task.b.columns, depth, at.column, k, [&](Index row, Index along) {
              return task.b_value(at.matrix, row, along);
            });
          }
          __syncthreads();
          multiply_slabs(sums, a, b);
          __syncthreads();
        }
        GEMMLOOM_UNROLLED
        for (int i = 0; i < owned * owned; ++i) totals[i] += sums[i];
      }
      const int step = task.sums_per_element();
      GEMMLOOM_ROLLED
      for (int i = 0; i < owned * owned; i += step) {
        const Index row = at.row + owned_row(i / owned);
        const Index column = at.column + owned_column(i % owned);
        if (row < share.row_end && column < task.b.columns) {
          tally.add(settle(task, {at.matrix, row, column / step}, totals[i], totals[i + step - 1]));
        }
      }
    }
  });
}

}  // namespace gemmloom::tools::plain
