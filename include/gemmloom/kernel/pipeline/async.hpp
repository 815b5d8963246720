// Copies go from global memory straight into a ring of stages, `stages` - 1 K tiles ahead.
#pragma once

#include "gemmloom/kernel/block/instruction.hpp"
#include "gemmloom/kernel/pipeline/common.hpp"

namespace gemmloom::detail {

struct AsyncPipeline {
  /// Whether a slice is read ahead, across the barrier, and copies are spread over the slices. The
  /// last of those need another stage's time to land. Other products lack the registers.
  static constexpr bool by_slices(const Spec& spec) {
    return spec.stages > 2 && spec.scheduler == Scheduler::intrawave &&
           (bytes_of(spec.input) <= 2 ||
            (spec.input == Type::f64 && spec.instruction == Instruction::mma)) &&
           !spec.stages_scales() && !spec.promotes && spec.lookup == Lookup::strided &&
           layer_bytes(spec, Side::a) + layer_bytes(spec, Side::b) <= 4 * 32;
  }
  static constexpr Needs needs(const Spec& spec) {
    return {.buffers = spec.stages, .held_slices = by_slices(spec) ? 2 : 0, .copies = true};
  }
  static constexpr const char* why_not(const Spec& spec) {
    return spec.stages < 2 ? "a ring needs at least 2 stages" : nullptr;
  }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    constexpr int stages = Parts::spec.stages;
    // The ring runs on from one work to the next, so the first copies miss the stage last read.
    Ring<stages> reading;
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      Ring<stages> writing = reading;
      int uncopied = work.k_tiles();
      const auto copy_next = [&] {
        tiles.copy(parts.stage(writing.slot), uncopied-- > 0);
        writing.advance();
      };
      GEMMLOOM_NO_UNROLL
      for (int ahead = 1; ahead < stages; ++ahead) copy_next();

      auto sums = parts.block.start(work);
      [[maybe_unused]] typename Parts::Slice held{};
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        wait_for<stages - 2>(tiles);
        block_sync();  // this stage landed, the one before it read
        if constexpr (by_slices(Parts::spec)) {
          GEMMLOOM_UNROLL
          for (int i = 0; i < Parts::slices; ++i) {
            const auto next = parts.block.load(parts.stage(reading.slot), i);
            tiles.copy(parts.stage(writing.slot), Share{i, Parts::slices});
            parts.block.multiply(sums, held);
            held = next;
          }
          writing.advance();
        } else {
          copy_next();
          parts.block.consume(sums, parts.stage(reading.slot));
        }
        reading.advance();
      });
      if constexpr (by_slices(Parts::spec)) {
        parts.block.multiply(sums, held);
        wait_for<0>(tiles);
      } else {
        tiles.drain();
      }
      parts.finish(work, sums);
    }
  }
};

}  // namespace gemmloom::detail
