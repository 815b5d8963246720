// What becomes of one sum: activation(alpha sum + beta C + bias) + residual, over D's scale.
#pragma once

#include "gemmloom/kernel/epilogue/evaluate.hpp"
#include "gemmloom/kernel/epilogue/output_scales.hpp"

namespace gemmloom::detail {

/// The type of C and the residual.
constexpr Type addend_type(const Spec& spec) {
  return is_code(spec.output) || spec.fusion.quantized_later ? Type::bf16 : spec.output;
}

constexpr Type bias_type(const Spec& spec) { return spec.f32_bias ? Type::f32 : addend_type(spec); }

/// A finished result as D's element.
template <Type T>
GEMMLOOM_INLINE Stored<T> to_element(Sum<T> result) {
  if constexpr (is_code(T)) {
    return encode_run<T, 1>(&result);
  } else {
    return narrow<T>(result);
  }
}

/// The sums that its functions take lie `Layout::of_register(i)` on from `first`, inside the matrix
/// or not.
template <Spec S, int Batch = 32>
struct Finish {
  using Value = Sum<S.output>;
  const OutputParams& output;
  const FusionParams* fusion = nullptr;  // if `S` has any
  int group_end = 0;                     // if its rows are ragged

  template <class Params>
  GEMMLOOM_INLINE static Finish of(const Params& params, int group_end = 0) {
    if constexpr (S.fusion.any()) {
      return {params.output, &params.fusion, group_end};
    } else {
      return {params.output, nullptr, group_end};
    }
  }

  /// Where the results end.
  GEMMLOOM_INLINE Coord edge() const {
    return {S.ragged(Side::a) ? group_end : output.rows,
            S.ragged(Side::b) ? group_end : output.columns};
  }
  GEMMLOOM_INLINE bool inside(Coord at) const {
    return at.row < edge().row && at.column < edge().column;
  }

  /// What comes before the bias. A gate's halves each have their own.
  template <class Layout, int Count>
  GEMMLOOM_INLINE void begin(Value (&sums)[Count], int group, Coord first) const {
    // While these sums are stored, the tensor cores idle.
    if (!S.integer_sums && (!S.family().fills_sm || output.alpha != 1)) {
      GEMMLOOM_UNROLL
      for (int i = 0; i < Count; ++i) sums[i] *= pick(output.alpha, output.alpha_f64);
    }
    if constexpr (S.reads_c) {
      add<Layout>(sums, output.c, pick(output.beta, output.beta_f64), group, first);
    }
  }

  /// Columns of the user's D past the edge take the last element.
  GEMMLOOM_INLINE Global bias_place(int group, int column, int half) const {
    column = lesser(column, (S.swap ? output.rows : output.columns) - 1);
    if constexpr (S.fusion.gated) column = fusion->bias_halves.row_of(half, column);
    return S.swap ? output.bias.at(group, column, 0) : output.bias.at(group, 0, column);
  }
  /// As an addition, the compiler might fuse it with alpha's multiply in some kernels only.
  GEMMLOOM_INLINE static Value with_bias(Value sum, Value bias) {
    return fused_multiply_add(Value{1}, bias, sum);
  }

  /// The rest. Only a gated kernel reads `ups`.
  template <class Layout, int Count>
  GEMMLOOM_INLINE void end(Value (&sums)[Count], const Value (&ups)[Count], int group,
                           Coord first) const {
    if constexpr (S.fusion.expression) {
      Evaluation<S, Layout, Count, Batch>{*fusion, output, edge(), group, first}.apply(sums, ups);
    } else {
      GEMMLOOM_UNROLL
      for (Value& sum : sums) sum = activate<S.activation>(sum);
      if constexpr (S.fusion.gated) {
        GEMMLOOM_UNROLL
        for (int i = 0; i < Count; ++i) sums[i] = unfused_multiply(sums[i], ups[i]);
      }
    }
    if constexpr (S.has_residual) add<Layout>(sums, output.residual, 1, group, first);
    if constexpr (S.fusion.rule != ScaleRule::none) {
      OutputScaling<S, Layout, Count>::apply(sums, edge(), fusion->d_scales, group, first);
    }
  }

  /// Starts the elements of C, the residual and any whole inputs at `at` on their way to L2.
  GEMMLOOM_INLINE void prefetch(int group, Coord at) const {
    if (S.reads_c && output.beta_f64 != 0 && inside(at))
      prefetch_to_l2(output.c.at(group, at.row, at.column));
    if (S.has_residual && inside(at)) prefetch_to_l2(output.residual.at(group, at.row, at.column));
    if constexpr (S.fusion.whole_inputs > 0) {
      if (inside(at)) prefetch_inputs<S>(*fusion, group, at);
    }
  }

 private:
  static constexpr Type addend = addend_type(S);
  using Element = Stored<addend>;

  GEMMLOOM_INLINE static Value pick(float narrow, double wide) {
    return S.output == Type::f64 ? static_cast<Value>(wide) : narrow;
  }

  /// In place, a lane then reads what another writes, which a staged store keeps in order.
  static constexpr bool adds_vectors =
      trades_vectors(S, addend) && S.store != Store::direct && Batch >= 32;

  template <int Count>
  GEMMLOOM_INLINE void add_vectors(Value (&sums)[Count], const MatrixView& view, Value factor,
                                   int group, Coord first) const {
    Vector<u32> pairs[Count / 8];
    TradedVectors{view, factor == 0 ? Coord{} : edge(), group, first}.load(pairs);
    GEMMLOOM_UNROLL
    for (int i = 0; i < Count / 8; ++i) {
      const auto terms = traded<addend>(pairs[i]);
      GEMMLOOM_UNROLL
      for (int j = 0; j < 8; ++j) {
        Value& sum = sums[traded_sum(i, j)];
        sum = fused_multiply_add(factor, widen<addend>(terms.at[j]), sum);
      }
    }
  }

  /// With a `factor` of 0, it reads nothing.
  template <class Layout, int Count>
  GEMMLOOM_INLINE void add(Value (&sums)[Count], const MatrixView& view, Value factor, int group,
                           Coord first) const {
    if constexpr (adds_vectors && Count % 16 == 0) {
      const u64 low_bits =
          view.first.address | view.row_stride | view.batch_stride | output.columns * 2;
      if (view.column_stride == 2 && low_bits % vector_bytes == 0)
        return add_vectors(sums, view, factor, group, first);
    }
    // Some loads are issued before any is used, so that they wait for memory together.
    constexpr int batch = lesser(Count, Batch);
    const Global start = view.at(group, first.row, first.column);
    const Coord left{factor == 0 ? 0 : edge().row - first.row, edge().column - first.column};
    GEMMLOOM_UNROLL
    for (int done = 0; done < Count; done += batch) {
      const int count = lesser(batch, Count - done);
      Element terms[batch];
      GEMMLOOM_UNROLL
      for (int i = 0; i < count; ++i) {
        const Coord at = Layout::of_register(done + i);
        terms[i] =
            load_if<Element>(at.row < left.row && at.column < left.column,
                             start + (at.row * view.row_stride + at.column * view.column_stride));
      }
      GEMMLOOM_UNROLL
      for (int i = 0; i < count; ++i)
        sums[done + i] = fused_multiply_add(factor, widen<addend>(terms[i]), sums[done + i]);
    }
  }
};

}  // namespace gemmloom::detail
