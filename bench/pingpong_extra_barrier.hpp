// The pingpong pipeline with one needless barrier between its halves, for `--source`.
#include "gemmloom/kernel/pipeline/pingpong.hpp"

struct UserPipeline : gemmloom::detail::PingpongPipeline {
  template <class Parts>
  GEMMLOOM_INLINE static void run(Parts& parts) {
    PingpongPipeline::run(parts, [](int half) {
      if (half == 0) gemmloom::detail::block_sync();
    });
  }
};
