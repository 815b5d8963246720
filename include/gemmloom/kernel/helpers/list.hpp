// The GEMM kernel for a list of products. Each workgroup has one tile of one of them.
#pragma once

#include "gemmloom/kernel/core/helper_params.hpp"
#include "gemmloom/kernel/gemm.hpp"

namespace gemmloom::detail {

template <Spec S, class P>
struct ListedGemm : Gemm<S, P> {
  static_assert(S.listed && !S.extended() && S.cluster_size() == 1 &&
                S.reduction == Reduction::none);
  using Params = ListParams;

  GEMMLOOM_INLINE static void run(const Params& list) {
    u32 index = 0;
    GEMMLOOM_UNROLL
    for (const u32 end : list.ends) index += end <= workgroup_index() ? 1 : 0;
    const ListEntry& entry = list.entries[index];

    GemmParams params{};
    describe<Side::a>(params.a, entry.a, entry.a_pitch, entry.rows, entry.k);
    describe<Side::b>(params.b, entry.b, entry.b_pitch, entry.columns, entry.k);
    OutputParams& output = params.output;
    output.d = lines<S.output>(entry.d, entry.d_pitch, !S.stores_transposed());
    output.rows = entry.rows;
    output.columns = entry.columns;
    output.batch = 1;
    output.alpha = list.alpha;
    output.alpha_f64 = list.alpha_f64;

    // These products are small, so all their tiles are one band of one group.
    constexpr FastDivisor all = FastDivisor::of(1U << 31);
    PartitionParams& partition = params.partition;
    partition.tiles_m = entry.tiles_m.value;
    partition.tiles_n = ceil_div<u32>(entry.columns, S.tile_n);
    partition.k_tiles = ceil_div<u32>(entry.k, S.tile_k);
    partition.per_group = partition.per_band = all;
    partition.band = partition.last_band = entry.tiles_m;
    partition.whole_tiles = partition.tiles_m * partition.tiles_n;
    partition.first_workgroup = entry.first_workgroup;
    partition.dies = 1;
    Gemm<S, P>::run(params);
  }

 private:
  template <Type Of>
  static constexpr MatrixView lines(Global first, i64 pitch, bool are_rows) {
    return {first, are_rows ? pitch : bytes_of(Of), are_rows ? bytes_of(Of) : pitch, 0};
  }
  template <Side Of>
  GEMMLOOM_INLINE static void describe(OperandParams& operand, Global first, u32 pitch, int rows,
                                       int k) {
    operand.view = lines<S.stored(Of)>(first, pitch, S.major(Of) == Major::k);
    operand.rows = rows;
    operand.k = k;
  }
};

}  // namespace gemmloom::detail
