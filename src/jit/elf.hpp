// Cubins and shared objects are both 64-bit ELF files.
#pragma once

#include <string_view>

namespace gemmloom::jit {

/// The code of a function, or the first value of a variable; empty if `image` defines no `name`.
std::string_view symbol_bytes(std::string_view image, std::string_view name);

}  // namespace gemmloom::jit
