// What becomes of one sum: alpha times it, plus beta times C.
#pragma once

#include "gemmloom/kernel/arch/convert.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/core/tile.hpp"

namespace gemmloom::detail {

template <Type Output, bool ReadsC>
struct LinearCombination {
  const OutputParams& output;

  /// `at` may lie outside the matrix.
  GEMMLOOM_INLINE Sum<Output> operator()(Sum<Output> sum, int group, Coord at) const {
    sum *= pick(output.alpha, output.alpha_f64);
    if constexpr (ReadsC) {
      const Sum<Output> beta = pick(output.beta, output.beta_f64);
      Stored<Output> c{};
      if (beta != 0 && at.row < output.rows && at.column < output.columns) {
        c = load<Stored<Output>>(output.c.at(group, at.row, at.column));
      }
      sum += beta * widen<Output>(c);
    }
    return sum;
  }

 private:
  GEMMLOOM_INLINE static Sum<Output> pick(float narrow, double wide) {
    return Output == Type::f64 ? static_cast<Sum<Output>>(wide) : narrow;
  }
};

}  // namespace gemmloom::detail
