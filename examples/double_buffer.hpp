// A pipeline written outside the library: two shared buffers, and one barrier for each K tile.
//
//   gemmloom check --barriers --source examples/double_buffer.hpp --config pipeline=memory
//   gemmloom run --source examples/double_buffer.hpp --config pipeline=memory
#include "gemmloom/kernel/author.hpp"

struct UserPipeline {
  static constexpr gemmloom::kernel::Needs needs(const gemmloom::kernel::Spec& /*spec*/) {
    return {.buffers = 2, .staged_tiles = 1};
  }
  static constexpr const char* why_not(const gemmloom::kernel::Spec& /*spec*/) { return nullptr; }

  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    using namespace gemmloom::kernel;
    // The ring runs on from one tile to the next, so a write always misses the buffer last read.
    Ring<2> buffer;
    while (const Work work = parts.next()) {
      auto tiles = parts.seek(work);
      auto staged = tiles.fetch();
      auto sums = parts.block.start(work);
      for_each_k_tile<1>(work, [&](int /*phase*/) {
        tiles.commit(staged, parts.stage(buffer.slot));
        staged = tiles.fetch();  // in flight during the multiplies
        block_sync();            // this buffer is written, and the other has been read
        parts.block.consume(sums, parts.stage(buffer.slot));
        buffer.advance();
      });
      parts.finish(work, sums);
    }
  }
};
