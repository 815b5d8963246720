// The audit of wgmma's registers, on machine code with planted faults.
#include "check/sass.hpp"

#include <gmock/gmock.h>

namespace gemmloom::check {
namespace {

/// Two groups take turns with R8 to R11 and R12 to R15, and one stays in flight.
std::vector<std::string> audit_loop(const std::string& first, const std::string& second = "NOP",
                                    const std::string& last = "NOP") {
  std::string sass = ".L_x_0:\n";
  for (const std::string& line : std::vector<std::string>{
           first, "HGMMA.64x16x16.F32.BF16 R24, R8, gdesc[UR4], R24, gsb0",
           "WARPGROUP.DEPBAR.LE gsb0, 0x1", second,
           "HGMMA.64x16x16.F32.BF16 R24, R12, gdesc[UR4], R24, gsb0",
           "WARPGROUP.DEPBAR.LE gsb0, 0x1", "@P0 BRA `(.L_x_0)", last,
           "WARPGROUP.DEPBAR.LE gsb0, 0x0", "MOV R24, RZ", "MOV R12, RZ", "EXIT"}) {
    sass += "  /*0010*/ " + line + " ;\n";
  }
  return writes_to_running_wgmma(sass);
}

TEST(WgmmaAudit, LetsEachGroupsRegistersBeFilledInTheOthersTurn) {
  EXPECT_THAT(audit_loop("LDS.128 R8, [R2]", "LDSM.16.M88.4 R12, [R2]", "MOV R32, R2"),
              testing::IsEmpty());
  EXPECT_THAT(audit_loop("STS [R12], R12", "ISETP.NE.AND P0, PT, R8, RZ, PT"), testing::IsEmpty());
}

TEST(WgmmaAudit, FindsAWriteToAOrToTheSums) {
  const auto names = [](const char* text) {
    return testing::ElementsAre(testing::HasSubstr(text));
  };
  EXPECT_THAT(audit_loop("MOV R15, R2"), names("MOV at /*0010*/ writes R15"));  // round the loop
  EXPECT_THAT(audit_loop("NOP", "@P1 IMAD.MOV.U32 R8, RZ, RZ, R2"), names("R8"));
  EXPECT_THAT(audit_loop("NOP", "IMAD.WIDE R7, R2, R3, RZ"), names("R8"));
  EXPECT_THAT(audit_loop("NOP", "SHFL.IDX PT, R9, R2, RZ, 0x1f"), names("R9"));
  EXPECT_THAT(audit_loop("NOP", "NOP", "CS2R R30, SRZ"), names("R30"));
}

}  // namespace
}  // namespace gemmloom::check
