// The headers that a kernel's text may include.
#pragma once

#include "jit/source.hpp"

namespace gemmloom::jit {

struct Header {
  std::string name;    // as #include spells it
  std::string origin;  // as messages and __builtin_FILE() give it
  std::string text;
};
using Headers = std::vector<Header>;

/// include/gemmloom/kernel as it was when the library was built.
const Headers& built_in_headers();
/// Of all of them. Hashing them at run time would take milliseconds.
extern const char* const built_in_digest;

/// The tree's headers as they are now. Those that `kernel_dir` lacks are the built-in ones.
/// Throws an Error if a path is not what it should be.
Headers headers_of(const KernelTree& tree);

/// `text`, marked so that a compiler reports its lines as those of the file `origin`.
std::string with_origin(std::string_view origin, std::string_view text);

}  // namespace gemmloom::jit
