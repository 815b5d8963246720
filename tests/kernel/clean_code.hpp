// Compiles kernels for a real GPU, and fails if one spills, loses its overlap or is miscompiled.
#pragma once

#include <gtest/gtest.h>

#include "check/amd/code.hpp"
#include "check/sass.hpp"
#include "jit/compile.hpp"

namespace gemmloom::tests {

/// CI must have nvdisasm. Elsewhere, code is audited only if it is there.
inline void expect_wgmma_left_alone(const Binary& cubin) {
  const std::optional<std::string> sass = check::disassemble(cubin);
  ASSERT_TRUE(sass || std::getenv("GEMMLOOM_REQUIRE_NVDISASM") == nullptr) << "no nvdisasm";
  EXPECT_EQ(check::writes_to_running_wgmma(sass.value_or("")), std::vector<std::string>{});
}

inline void expect_clean_code(const KernelSource& source, const Chip& chip) {
  SCOPED_TRACE(source.name);
  const Binary binary = jit::compile_for_gpu(source, chip);
  if (is_amd(chip.target)) {
    EXPECT_EQ(check::amd::open_code_object(binary).resources.scratch_bytes, 0);
    return;
  }
  const check::PtxasReport report = check::read_ptxas_report(binary.log);
  EXPECT_EQ(report.spill_bytes + report.stack_bytes, 0);
  EXPECT_FALSE(report.serialized_wgmma);
  EXPECT_FALSE(report.ignored_setmaxnreg);
  if (source.name.find("specialized") != std::string::npos) expect_wgmma_left_alone(binary);
}

}  // namespace gemmloom::tests
