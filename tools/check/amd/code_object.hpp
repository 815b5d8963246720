// Opens an AMD code object with LLVM's tools.
#pragma once

#include <string>

#include "jit/compile.hpp"

namespace gemmloom::check::amd {

/// From the kernel's metadata.
struct Resources {
  int vgprs = 0, agprs = 0, sgprs = 0;
  int spilled_vgprs = 0, spilled_sgprs = 0;
  int scratch_bytes = 0;  // of one lane
};

struct CodeObject {
  std::string listing;
  Resources resources;
};

/// Throws an Error if llvm-objdump-22 or llvm-readelf-22 is missing or fails.
CodeObject open_code_object(const Binary& binary);

}  // namespace gemmloom::check::amd
