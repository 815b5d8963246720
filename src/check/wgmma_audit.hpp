// Checks that sm_90 machine code leaves a running wgmma's registers alone. Before CUDA 13.3, ptxas
// may reuse those that hold A too soon.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemmloom::check {

/// Describes each instruction that, on some path, overwrites the sums or the A of a wgmma that no
/// wait has covered. It does not evaluate branch conditions.
std::vector<std::string> writes_to_running_wgmma(std::string_view sass);

}  // namespace gemmloom::check
