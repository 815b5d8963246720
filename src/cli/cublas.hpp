// cuBLASLt as a peer, opened at run time.
#pragma once

#include <functional>
#include <vector>

#include "cli/fixture.hpp"

namespace gemmloom::cli {

/// Queues one product on a stream.
using Call = std::function<void(const Operands&, void* stream)>;

bool cublas_available();

/// cuBLASLt's first `most` choices of kernel for the fixture's workload, its default first, with a
/// 32 MB workspace that they share. Throws an Error with the reason if it has none.
std::vector<Call> cublas_calls(const Fixture& fixture, int most);

}  // namespace gemmloom::cli
