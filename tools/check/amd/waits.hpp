// Which memory operations may still be in flight at each instruction, on any path.
#pragma once

#include <map>

#include "check/amd/code.hpp"

namespace gemmloom::check::amd {

/// Each maps an instruction to an earlier one that no wait has covered.
struct Unawaited {
  /// It names a register that the earlier one has yet to fill.
  std::map<int, int> uses;
  /// It is a barrier, and the earlier one reads or writes LDS.
  std::map<int, int> barriers;
};

Unawaited find_unawaited(const Code& code);

}  // namespace gemmloom::check::amd
