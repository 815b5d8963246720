#include "check/amd/code_object.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "gemmloom/gemmloom.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace gemmloom::check::amd {
namespace {

std::string output_of(std::string_view tool, std::vector<std::string> arguments) {
  const auto program = find_program(tool);
  if (!program) {
    throw Error(
        fmt::format("AMD code is read with {}, which is not on PATH: install llvm-22", tool));
  }
  ProgramResult result = run_program(*program, std::move(arguments));
  if (result.status != 0) throw Error(fmt::format("{} failed: {}", tool, result.output));
  return std::move(result.output);
}

/// Drops the file's name from the top, and the compiler's padding from the end.
std::string trimmed(std::string listing) {
  listing.erase(0, listing.find("\n0") + 1);
  while (listing.size() > 1) {
    const std::size_t start = listing.rfind('\n', listing.size() - 2) + 1;
    const std::string_view last = std::string_view(listing).substr(start);
    if (!last.starts_with("\ts_nop") && !last.starts_with("\ts_code_end")) break;
    listing.erase(start);
  }
  return listing;
}

Resources resources_in(const std::string& notes) {
  const auto field = [&](std::string_view name) {
    const std::size_t at = notes.find(name);
    if (at == std::string::npos) throw Error(fmt::format("the kernel's metadata has no {}", name));
    return static_cast<int>(std::strtol(&notes[at + name.size() + 1], nullptr, 10));
  };
  // Only CDNA has AGPRs, and it includes them in the count of VGPRs.
  const int agprs = notes.find(".agpr_count") != std::string::npos ? field(".agpr_count") : 0;
  return {.vgprs = field(".vgpr_count") - agprs,
          .agprs = agprs,
          .sgprs = field(".sgpr_count"),
          .spilled_vgprs = field(".vgpr_spill_count"),
          .spilled_sgprs = field(".sgpr_spill_count"),
          .scratch_bytes = field(".private_segment_fixed_size")};
}

}  // namespace

CodeObject open_code_object(const Binary& binary) {
  TemporaryFolder folder;
  const std::string file = folder.add("kernel.co", binary.image);
  return {trimmed(output_of("llvm-objdump-22", {"-d", "--symbolize-operands", file})),
          resources_in(output_of("llvm-readelf-22", {"--notes", file}))};
}

}  // namespace gemmloom::check::amd
