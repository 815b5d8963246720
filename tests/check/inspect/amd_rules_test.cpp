// Each rule of the audit, on a few lines of assembly.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <sstream>

#include "check/amd/barriers.hpp"
#include "check/amd/code.hpp"
#include "gemmloom/gemmloom.hpp"

namespace gemmloom::check::amd {
namespace {

using detail::Target;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

/// Statements end with ';'. One that ends with ':' is a label. Each instruction takes 4 bytes.
Code code_of(const std::string& statements, Target target = Target::gfx942) {
  std::string listing;
  int address = 0;
  std::istringstream stream(statements + "; s_endpgm");
  for (std::string text; std::getline(stream >> std::ws, text, ';');) {
    if (text.ends_with(':')) {
      listing += fmt::format("{:016x} <{}>:\n", address, text.substr(0, text.size() - 1));
    } else {
      listing += fmt::format("\t{} // {:012X}: 0\n", text, address);
      address += 4;
    }
  }
  return parse(listing, target);
}

bool covered(const std::string& statements, Target target = Target::gfx942) {
  return find_unawaited(code_of(statements, target)).uses.empty();
}

TEST(AmdWaits, ACountCoversAllButTheNewest) {
  const std::string two = "ds_read_b64 v[2:3], v0; ds_read_b32 a4, v0; s_waitcnt lgkmcnt(1);";
  EXPECT_TRUE(covered(two + "v_add_f32_e64 v9, -|v3|, v4"));
  EXPECT_FALSE(covered(two + "v_mfma_f32_16x16x4_f32 a[8:11], v2, v3, a[4:7]"));
  EXPECT_FALSE(covered("ds_read_b64 v[2:3], v0; s_waitcnt vmcnt(0); v_add_f32_e64 v9, -|v3|, v4"));
}

TEST(AmdWaits, AnUnnamedCounterIsWaitedDownToItsLargestValue) {
  std::string loads = "global_load_dword v1, v0, s[0:1];";
  for (int i = 0; i < 62; ++i) loads += "global_load_dword v2, v0, s[0:1];";
  const std::string use = "s_waitcnt lgkmcnt(0); v_mov_b32_e32 v3, v1";
  EXPECT_FALSE(covered(loads + use));
  EXPECT_TRUE(covered(loads + "global_load_dword v2, v0, s[0:1];" + use));
}

TEST(AmdWaits, ScalarLoadsReturnOutOfOrder) {
  const std::string two = "s_load_dword s4, s[0:1], 0x0; s_load_dword s5, s[0:1], 0x4;";
  EXPECT_FALSE(covered(two + "s_waitcnt lgkmcnt(1); s_mov_b32 s6, s4"));
  EXPECT_TRUE(covered(two + "s_waitcnt lgkmcnt(0); s_mov_b32 s6, s4"));
  EXPECT_FALSE(covered("ds_read_b32 v1, v0;" + two + "s_waitcnt lgkmcnt(1); v_mov_b32 v2, v1"));
  EXPECT_FALSE(covered("s_load_dwordx2 vcc, s[0:1], 0x0; s_cbranch_vccz L0; L0:"));
}

TEST(AmdWaits, OnlyCdnaCountsStoresWithLoads) {
  const std::string code =
      "global_load_dword v1, v0, s[0:1]; global_store_dword v0, v5, s[0:1]; s_waitcnt vmcnt(1);"
      "v_mov_b32_e32 v2, v1";
  EXPECT_TRUE(covered(code, Target::gfx950));
  EXPECT_FALSE(covered(code, Target::gfx1030));
}

TEST(AmdWaits, Gfx12HasACounterForEachQueue) {
  const auto with = [](const std::string& waits) {
    return covered(
        "s_load_b32 s4, s[0:1], 0x0; buffer_load_b32 v1, v0, s[8:11], null offen;"
        "buffer_load_b32 v2, v0, s[8:11], null offen; ds_load_b32 v3, v0;" +
            waits + "; v_fma_f32 v4, v1, v3, s4",
        Target::gfx1201);
  };
  EXPECT_TRUE(with("s_wait_kmcnt 0x0; s_wait_loadcnt 0x1; s_wait_dscnt 0x0"));
  EXPECT_TRUE(with("s_wait_kmcnt 0x0; s_wait_loadcnt_dscnt 0x100"));
  EXPECT_FALSE(with("s_wait_kmcnt 0x0; s_wait_loadcnt_dscnt 0x1"));
  EXPECT_FALSE(with("s_wait_kmcnt 0x0; s_wait_loadcnt_dscnt 0x200"));
  EXPECT_FALSE(with("s_wait_kmcnt 0x0; s_wait_storecnt_dscnt 0x0"));
  EXPECT_FALSE(with("s_wait_loadcnt_dscnt 0x0"));
}

TEST(AmdWaits, OverwritingIsAUseUnlessItLandsLater) {
  EXPECT_FALSE(covered("ds_read_b32 v1, v0; v_mov_b32_e32 v1, 0"));
  EXPECT_FALSE(covered("global_load_dword v1, v0, s[0:1]; ds_read_b32 v1, v0"));
  EXPECT_TRUE(covered("ds_read_b32 v1, v0; ds_read_b32 v1, v0 offset:4"));
  EXPECT_FALSE(covered("ds_read_b32 v1, v0; ds_read_b32 v1, v1"));
  EXPECT_FALSE(covered("s_load_dword s4, s[0:1], 0x0; s_load_dword s4, s[0:1], 0x4"));
  const std::string twice = "global_load_b32 v1, v0, s[0:1]; global_load_b32 v1, v0, s[2:3]";
  EXPECT_TRUE(covered(twice, Target::gfx1100));
  EXPECT_FALSE(covered(twice, Target::gfx1201));
}

TEST(AmdWaits, KnowsWhatEachLoadFills) {
  EXPECT_TRUE(covered("ds_load_u16_d16_hi v1, v0; v_mov_b16_e32 v2.l, v1.l", Target::gfx1100));
  EXPECT_FALSE(covered("ds_load_u16_d16_hi v1, v0; v_mov_b16_e32 v2.l, v1.h", Target::gfx1100));
  EXPECT_TRUE(covered("buffer_load_dword v1, s[0:3], 0 offen lds; v_mov_b32_e32 v1, 0"));
  EXPECT_FALSE(covered("global_atomic_add v1, v0, v2, s[0:1] sc0; v_mov_b32_e32 v3, v1"));
  EXPECT_FALSE(covered("buffer_load_ubyte v1, v0, s[0:3], 0 offen; v_mov_b32_e32 v3, v1"));
  const std::string scaled =
      "; v_mfma_scale_f32_16x16x128_f8f6f4 a[0:3], v[2:5], v[6:13], a[0:3], v14, v15 "
      "op_sel_hi:[0,0,0] cbsz:4";
  EXPECT_FALSE(covered("global_load_ubyte v15, v0, s[0:1]" + scaled, Target::gfx950));
  EXPECT_TRUE(covered("global_load_ubyte v16, v0, s[0:1]" + scaled, Target::gfx950));
  EXPECT_FALSE(covered("ds_bpermute_b32 v1, v0, v2; v_mov_b32_e32 v3, v1"));
}

TEST(AmdWaits, EveryPathCounts) {
  EXPECT_FALSE(covered(
      "ds_read_b32 v1, v0; s_cbranch_scc0 L0; s_waitcnt lgkmcnt(0); L0:; v_mov_b32_e32 v2, v1"));
  EXPECT_FALSE(covered(
      "ds_read_b32 v1, v0; s_cbranch_execz L0; ds_read_b32 v3, v0; L0:; s_waitcnt lgkmcnt(1);"
      "v_mov_b32_e32 v2, v1"));
  EXPECT_FALSE(covered("L0:; v_mov_b32_e32 v2, v1; ds_read_b32 v1, v0; s_cbranch_scc0 L0"));
}

TEST(AmdWaits, ABarrierNeedsLdsAloneToBeDone) {
  const auto at_barriers = [](const std::string& code) {
    return find_unawaited(code_of(code + "; s_barrier")).barriers;
  };
  EXPECT_THAT(at_barriers("ds_write_b32 v0, v1"), ElementsAre(Pair(1, 0)));
  EXPECT_THAT(at_barriers("ds_read_b32 v1, v0; s_waitcnt lgkmcnt(1)"), ElementsAre(Pair(2, 0)));
  EXPECT_THAT(at_barriers("global_load_dword v1, v0, s[0:1]"), IsEmpty());
}

TEST(AmdCode, KnowsTheBytesOfEachLdsForm) {
  for (const auto& [text, bytes] : {std::pair{"ds_read_u16_d16_hi v1, v0", 2},
                                    {"ds_read_u8 v1, v0", 1},
                                    {"ds_read_i8_d16_hi v1, v0", 1},
                                    {"ds_load_u8_d16 v1, v0", 1},
                                    {"ds_write_b8_d16_hi v0, v1", 1},
                                    {"ds_bpermute_b32 v1, v0, v2", 0},
                                    {"ds_write_b96 v0, v[1:3]", 12},
                                    {"ds_read2st64_b64 v[2:5], v0 offset1:4", 16},
                                    {"ds_store_2addr_stride64_b32 v0, v1, v2", 8},
                                    {"ds_read_b64_tr_b16 v[2:3], v0", 8},
                                    {"buffer_load_dwordx4 v1, s[0:3], 0 offen lds", 16},
                                    {"global_load_lds_dword v[0:1], off", 4},
                                    {"ds_swizzle_b32 v1, v0 offset:swizzle(SWAP,1)", 0}}) {
    EXPECT_EQ(decode(text, 0, Target::gfx950).lds_bytes, bytes) << text;
  }
}

TEST(AmdCode, FollowsFarJumpsAndAdmitsWhatItCannot) {
  const Code far = code_of(
      "s_nop 0; s_getpc_b64 s[0:1]; s_add_u32 s0, s0, 0xfffffff8; s_addc_u32 s1, s1, -1;"
      "s_setpc_b64 s[0:1]");
  EXPECT_THAT(far.flow[4].successors, ElementsAre(0));
  for (const char* text : {"s_setpc_b64 s[30:31]", "s_swappc_b64 s[30:31], s[0:1]", "s_branch L9",
                           "flat_load_dword v1, v[2:3]", "ds_add_u32 v0, v1"}) {
    EXPECT_EQ(code_of(text).instructions[0].kind, Kind::opaque) << text;
  }
  EXPECT_THROW(parse("", Target::gfx942), Error);
}

TEST(AmdBarriers, ATraceMustBeAPath) {
  const Code code = code_of(
      "L0:; ds_write_b64 v0, v[2:3]; s_barrier; s_cbranch_execz L1; ds_read_b32 v1, v0; L1:;"
      "s_barrier; s_cbranch_scc0 L0");
  const auto fits = [&](const Trace& trace) { return !match_traces(code, {trace}).mismatch; };
  const Interval writes{{0, 8}}, reads{{4, 0}}, idle{};
  EXPECT_TRUE(fits({writes, reads, idle}));
  EXPECT_TRUE(fits({writes, idle, writes, reads, idle}));
  EXPECT_FALSE(fits({reads, writes, idle}));
  EXPECT_FALSE(fits({writes, {{8, 0}}, idle}));
  EXPECT_FALSE(fits({writes, reads}));
  EXPECT_FALSE(fits({writes, reads, writes}));
}

TEST(AmdBarriers, ALaneMayMissAMaskedArmAndNothingElse) {
  const auto fits = [](const std::string& code, int written) {
    return !match_traces(code_of(code), {{{{0, written}}}}).mismatch;
  };
  // An `if` and an `else` with no branch round either, then two writes that all lanes make.
  const std::string arms =
      "s_and_saveexec_b64 s[8:9], s[4:5]; s_xor_b64 s[8:9], exec, s[8:9]; ds_write_b8 v0, v1;"
      "s_or_saveexec_b64 s[6:7], s[8:9]; ds_write_b32 v0, v1; s_xor_b64 exec, exec, s[6:7];"
      "ds_write_b16 v0, v1; s_or_b64 exec, exec, s[6:7]; ds_write_b64 v0, v[2:3];"
      "s_or_b64 exec, exec, s[2:3]";
  EXPECT_TRUE(fits(arms, 1 + 12));
  EXPECT_TRUE(fits(arms, 2 + 12));
  EXPECT_FALSE(fits(arms, 1 + 8));
  EXPECT_FALSE(fits(arms, 2 + 4));
  EXPECT_TRUE(
      fits("v_cmpx_gt_u32_e32 8, v0; ds_store_b8 v0, v1; s_or_b32 exec_lo, exec_lo, s2", 0));
  EXPECT_FALSE(
      fits("s_and_b64 vcc, exec, s[2:3]; ds_write_b8 v0, v1; s_or_b64 exec, exec, s[2:3]", 0));
}

TEST(AmdBarriers, TheLastReadsMayBeDroppedButNotMoved) {
  const Trace trace{{{4, 0}}, {.traffic = {4, 0}, .last_reads = true}, {}};
  const auto fits = [&](const std::string& code) {
    return !match_traces(code_of(code), {trace}).mismatch;
  };
  const std::string read = "ds_read_b32 v1, v0;";
  EXPECT_TRUE(fits(read + "s_barrier; s_barrier"));
  EXPECT_FALSE(fits("s_barrier;" + read + "s_barrier"));
  EXPECT_FALSE(fits(read + read + "s_barrier; s_barrier"));
  EXPECT_FALSE(fits(read + "s_barrier; s_barrier;" + read + "s_nop 0"));
}

TEST(AmdBarriers, CopiesInFlightAreCarriedFromBarrierToBarrier) {
  const auto match = [](int count) {
    const std::string copy = "buffer_load_dword v1, s[0:3], 0 offen lds;";
    const Code code = code_of(fmt::format(
        "{0} L0:; {0} s_waitcnt vmcnt({1}); s_barrier; s_cbranch_scc0 L0", copy, count));
    return match_traces(code, {{{{0, 8, 2}, 2}, {{0, 4, 1}, 2}, {}}});
  };
  EXPECT_THAT(match(2).excess_copies, IsEmpty());
  EXPECT_EQ(match(0).most_copies_in_flight, 0);
  EXPECT_THAT(match(3).excess_copies, ElementsAre(Key(3)));
}

TEST(AmdBarriers, ASignalMustReachItsWaitWithNoLdsAccess) {
  const auto broken = [](const std::string& rest) {
    return !find_broken_barriers(code_of("s_barrier_signal -1;" + rest, Target::gfx1201)).empty();
  };
  EXPECT_FALSE(broken("v_mov_b32_e32 v1, 0; s_barrier_wait 0xffff"));
  EXPECT_TRUE(broken("ds_load_b32 v1, v0; s_barrier_wait 0xffff"));
  EXPECT_TRUE(broken("s_nop 0"));
}

TEST(AmdHotLoop, CountsTheFullestTripRoundTheInnerLoop) {
  const std::string phase = "s_barrier; v_mfma_f32_16x16x4_f32 a[0:3], v2, v3, a[0:3];";
  const HotLoop loop =
      measure_hot_loop(code_of("L0:;" + phase + "L1:;" + phase + "s_cbranch_scc0 L2;" + phase +
                               "L2:; s_cbranch_scc0 L1; s_cbranch_scc0 L0"),
                       true);
  EXPECT_EQ(loop.multiplies, 2);
  EXPECT_THAT(loop.barriers, ElementsAre(2));
  EXPECT_EQ(loop.counts.at(0).count, 6);
}

TEST(AmdHotLoop, CountsMultiplyAddsInEachForm) {
  const Code code = code_of(
      "L0:; v_dual_fmac_f32 v7, v1, v1 :: v_dual_dot2acc_f32_f16 v6, v2, v2;"
      "v_pk_fma_f32 v[2:3], v[4:5], v[6:7], v[2:3]; v_fma_f64 v[0:1], v[2:3], v[4:5], v[0:1];"
      "v_dot2c_f32_f16_dpp v1, v2, v3 dpp8:[0,0,0,0,0,0,0,0]; s_cbranch_scc0 L0");
  EXPECT_EQ(measure_hot_loop(code, false).multiplies, 3 + 2 + 1 + 2);
  EXPECT_EQ(measure_hot_loop(code, true).multiplies, 0);
}

}  // namespace
}  // namespace gemmloom::check::amd
