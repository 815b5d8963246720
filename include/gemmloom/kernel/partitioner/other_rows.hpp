// Writes zeros to the rows that lie in no group. Where there are none, it only reads sizes that the
// partitioner has brought into the cache.
#pragma once

#include "gemmloom/kernel/partitioner/groups.hpp"

namespace gemmloom::detail {

/// The first `Lanes` lanes of every workgroup call `clear`.
template <Grouping Kind, u32 Lanes>
struct OtherRows {
  GEMMLOOM_INLINE static void clear(const GroupParams& groups) {
    if (groups.cleared[0].columns == 0) return;
    if constexpr (Kind == Grouping::rows) {
      int end = 0;
      GEMMLOOM_NO_UNROLL
      for (int group = groups.count - 1; group >= 0 && end < groups.extent; --group)
        end = size_of_group(groups, group, end);
      clear_rows(groups, 0, end + workgroup_index(), workgroup_count());
    } else {
      const u32 sharers = ceil_div<u32>(workgroup_count(), groups.count);
      GEMMLOOM_NO_UNROLL
      for (u32 share = workgroup_index(); share < sharers * groups.count;
           share += workgroup_count()) {
        const int group = static_cast<int>(share / sharers);
        clear_rows(groups, group, size_of_group(groups, group, 0) + share % sharers, sharers);
      }
    }
  }

 private:
  GEMMLOOM_INLINE static void clear_rows(const GroupParams& groups, int group, u32 row, u32 step) {
    GEMMLOOM_NO_UNROLL
    for (; row < static_cast<u32>(groups.extent); row += step) {
      clear_row(groups.cleared[0], group, row);
      clear_row(groups.cleared[1], group, row);
    }
  }

  GEMMLOOM_INLINE static void clear_row(const ClearedMatrix& matrix, int group, u32 row) {
    GEMMLOOM_NO_UNROLL
    for (u32 column = thread_index(); column < matrix.columns; column += Lanes) {
      const Global piece = matrix.view.at(group, row, column);
      if (matrix.piece_bytes == vector_bytes) {
        store(piece, Vector<u32>{});
        continue;
      }
      GEMMLOOM_NO_UNROLL
      for (u32 byte = 0; byte < matrix.piece_bytes; ++byte) store<u8>(piece + byte, 0);
    }
  }
};

}  // namespace gemmloom::detail
