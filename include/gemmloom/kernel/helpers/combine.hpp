// Sums each token's rows in the order of its choices, each times its weight.
#pragma once

#include "gemmloom/kernel/arch/convert.hpp"
#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/core/helper_params.hpp"
#include "gemmloom/kernel/operand/lookup.hpp"

namespace gemmloom::detail {

/// A lane has one vector of y, and loads it from `InFlight` rows at once.
template <Type Value, Type Weight, int InFlight>
class Combine : public Helper<CombineParams> {
  using Elements = Vector<Stored<Value>>;
  static constexpr int width = vector_bytes / bytes_of(Value);

 public:
  GEMMLOOM_INLINE static void run(const Params& params) {
    wait_for_earlier_grids();
    let_next_grid_start();
    GEMMLOOM_NO_UNROLL
    for (u32 index = workgroup_index() * threads + thread_index(); index < params.vectors;
         index += workgroup_count() * threads) {
      const i64 token = params.row_vectors.quotient(index);
      const i64 vector = params.row_vectors.remainder(index);
      float sums[width] = {};
      GEMMLOOM_NO_UNROLL
      for (int first = 0; first < params.choices; first += InFlight) {
        const Global column = params.rows + vector * vector_bytes;
        params.picks.id_bytes != 0 ? add<true>(params, token, first, column, sums)
                                   : add<false>(params, token, first, column, sums);
      }
      write(params, token, vector * width, sums);
    }
  }

 private:
  /// No load has a condition, so that none waits for the one before.
  template <bool Picked>
  GEMMLOOM_INLINE static void add(const Params& params, i64 token, int first, Global column,
                                  float (&sums)[width]) {
    u32 places[InFlight];
    bool named[InFlight];
    Stored<Weight> weights[InFlight];
    GEMMLOOM_UNROLL
    for (int i = 0; i < InFlight; ++i) {
      const int choice = lesser(first + i, params.choices - 1);
      const auto index = static_cast<u32>(token * params.choices + choice);
      places[i] = Picked ? index + 1 : load<u32>(params.places + index * i64{sizeof(u32)});
      named[i] =
          Picked ? picked_matrix(params.picks, index) < params.picks.matrices : places[i] != 0;
      weights[i] = load<Stored<Weight>>(params.weights.at(0, token, choice));
    }
    Vector<u32> rows[InFlight];
    GEMMLOOM_UNROLL
    for (int i = 0; i < InFlight; ++i) {
      rows[i] = load<Vector<u32>>(column + (greater(lesser(places[i], params.count), 1U) - 1) *
                                               params.pitch);
    }
    GEMMLOOM_UNROLL
    for (int i = 0; i < InFlight; ++i) {
      const bool counts = named[i] && first + i < params.choices;
      const float weight = !counts ? 0 : params.weighs ? widen<Weight>(weights[i]) : 1;
      GEMMLOOM_UNROLL
      for (u32& word : rows[i].at) word = counts ? word : 0;
      const auto row = bits_as<Elements>(rows[i]);
      GEMMLOOM_UNROLL
      for (int j = 0; j < width; ++j) sums[j] += weight * widen<Value>(row.at[j]);
    }
  }

  GEMMLOOM_INLINE static void write(const Params& params, i64 token, i64 column,
                                    const float (&sums)[width]) {
    Elements results;
    GEMMLOOM_UNROLL
    for (int j = 0; j < width; ++j) results.at[j] = narrow<Value>(sums[j]);
    const Global first = params.y.at(0, token, column);
    if (params.y_vectors) return store(first, bits_as<Vector<u32>>(results));
    GEMMLOOM_UNROLL
    for (int j = 0; j < width; ++j) {
      if (column + j < params.columns) store(first + j * params.y.column_stride, results.at[j]);
    }
  }
};

}  // namespace gemmloom::detail
