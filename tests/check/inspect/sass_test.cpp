#include "check/sass.hpp"

#include <gmock/gmock.h>

#include <map>

namespace gemmloom::tests {
namespace {

/// The kinds that the hot loop has any of.
using Counts = std::map<std::string_view, int>;

Counts hot_loop_of(std::string_view sass) {
  Counts counts;
  for (const auto& [kind, count] : check::count_hot_loop(sass)) {
    if (count != 0) counts[kind] = count;
  }
  return counts;
}

TEST(HotLoop, IsTheInnermostAndARetryPathIsNoLoop) {
  const Counts counts = hot_loop_of(R"(
k:
.L_tiles:
    /*0000*/      HMMA.16816.F32 R4, R8, R12, R4 ;
.L_k:
    /*0010*/      SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR4], R0 ;
    /*0020*/ @!P0 BRA `(.L_retry) ;
.L_ready:
    /*0030*/      LDSM.16.M88.4 R8, [R2] ;
    /*0040*/      HMMA.16816.F32 R4, R8, R12, R4 ;
    /*0050*/      BAR.SYNC.DEFER_BLOCKING 0x0 ;
    /*0060*/      BRA.U !UP0, `(.L_k) ;
    /*0070*/      HMMA.16816.F32 R4, R8, R12, R4 ;
    /*0080*/  @P1 BRA `(.L_tiles) ;
    /*0090*/      EXIT ;
.L_retry:
    /*00a0*/      SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR4], R0 ;
    /*00b0*/ @!P0 BRA `(.L_retry) ;
    /*00c0*/      BRA `(.L_ready) ;
.L_end:
    /*00d0*/      BRA `(.L_end);
)");
  EXPECT_EQ(counts, (Counts{{"instructions", 9},
                            {"matrix", 1},
                            {"shared_loads", 1},
                            {"barriers", 1},
                            {"mbarrier_operations", 2}}));
}

TEST(HotLoop, CountsTheNarrowMultiplies) {
  EXPECT_EQ(hot_loop_of(R"(
.L_k:
    /*0000*/      IGMMA.64x256x32.S8.S8 R24, gdesc[UR12], R24, UP0 ;
    /*0010*/      QGMMA.64x256x32.F32.E4M3.E5M2 R24, gdesc[UR8], R24, gsb0 ;
    /*0020*/      IMMA.16832.S8.S8 R4, R8.ROW, R12.COL, R4 ;
    /*0030*/      QMMA.16832.F32.E4M3.E4M3 R4, R8.ROW, R12.COL, R4 ;
    /*0040*/  @P1 BRA `(.L_k) ;
    /*0050*/      EXIT ;
)"),
            (Counts{{"instructions", 5}, {"matrix", 4}}));
}

TEST(HotLoop, IsEmptyWithNoLoop) {
  EXPECT_EQ(hot_loop_of(""), Counts{});
  EXPECT_EQ(hot_loop_of("/*0000*/ FFMA R0, R0, R0, R0 ;\n/*0010*/ EXIT ;"), Counts{});
}

TEST(HotLoop, CountsWhatTheSourceOfARealKernelSays) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  const KernelSource source{"k", R"(extern "C" __global__ void k(float* p, int n) {
    __shared__ volatile float s[256];
    float sum = 0;
    _Pragma("unroll 1") for (int i = 0; i < n; ++i) {
      s[threadIdx.x] = p[i];
      __syncthreads();
      _Pragma("unroll") for (int j = 0; j < 5; ++j) sum = fmaf(sum, s[j], sum);
      __syncthreads();
    }
    _Pragma("unroll 1") for (int i = 0; i < n; ++i) sum = fmaf(sum, sum, 1);
    *p = sum;
  })"};
  const auto sass = check::disassemble(jit::compile_for_gpu(source, Chip{}));
  if (!sass) GTEST_SKIP() << "no nvdisasm";
  Counts counts = hot_loop_of(*sass);
  counts.erase("instructions");
  EXPECT_EQ(counts, (Counts{{"fma", 5},
                            {"global_loads", 1},
                            {"shared_loads", 5},
                            {"shared_stores", 1},
                            {"barriers", 2}}));
}

}  // namespace
}  // namespace gemmloom::tests
