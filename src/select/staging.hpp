// How a kernel's shared memory is divided between its stages and its output.
#pragma once

#include <vector>

#include "problem/chip.hpp"

namespace gemmloom {

constexpr int most_specialized_stages = 16;

/// The fewest stages that the spec's pipeline runs with.
int fewest_stages(const detail::Spec& spec);

/// For a ring of stages, as many as fit; for other pipelines, the fewest.
int default_stages(const detail::Spec& spec, const Chip& chip);

/// Other counts of stages that are worth scoring beside the spec's own.
std::vector<int> other_stages(const detail::Spec& spec, const Chip& chip, bool several_waves);

/// `spec` with these stages. Whatever memory they leave holds patches of the output, so that a
/// wave can go back to multiplying while TMA still reads them.
detail::Spec with_stages(detail::Spec spec, int stages, const Chip& chip);

/// In half of an SM's shared memory, a kernel can start while the one before it still runs.
inline int half_sm_bytes(const Chip& chip) { return chip.shared_bytes / 2 - 512; }

}  // namespace gemmloom
