// What each part of a kernel offers the others. gemm.hpp holds the parts that it joins to these.
#pragma once

#include "gemmloom/kernel/arch/mbarrier.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// Hands every lane the same sequence of work.
template <class T>
concept WorkSource = requires(T partitioner) {
  Work{partitioner.next()};
};

/// Moves an operand's K tiles through the registers of a team.
template <class T>
concept FetchingCursor = requires(T cursor) {
  typename T::Staged;
  cursor.fetch();
};

/// Moves them straight to shared memory, and says how many bytes each one signals.
template <class T>
concept SignallingCursor = requires(T cursor, Shared tile, Mbarrier landed) {
  cursor.copy(tile, landed);
  cursor.advance();
  landed.arrive_expecting(cursor.expect(tile, landed));
};

/// Owns the layout of the sums: other parts know only their values and where each strip lies.
template <class T>
concept BlockGemm = requires(const T block, Work work, typename T::Sums sums) {
  block.start(work);
  sums.values();
  sums.strip_corner(0);
  T::Sums::Layout::of_register(0);
};

template <class T, class Sums, class Edges>
concept SumSink = requires(T epilogue, Work work, Sums sums, Edges edges) {
  epilogue.prefetch();
  epilogue.store(work, sums, edges);
  epilogue.drain();
};

/// Says what it needs and what it cannot do, and has `run(parts)`. One that asks for mbarriers also
/// has `init(parts)`, which one lane calls before any runs.
template <class T>
concept Pipeline = requires(const Spec& spec) {
  Needs{T::needs(spec)};
  static_cast<const char*>(T::why_not(spec));
};

}  // namespace gemmloom::detail
