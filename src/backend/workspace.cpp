// A call borrows from a pool in stream order. The driver then hands a stream the same memory again,
// lends it to no work that could overlap, and leaves none behind with a destroyed stream.
#include "backend/workspace.hpp"

#include <memory>

namespace gemmloom {

void Workspaces::lend(std::size_t bytes, void* stream, const std::function<void(void*)>& use) {
  if (bytes == 0) return use(nullptr);
  if (void* owned = for_graph(bytes, stream)) return use(owned);
  const auto end_loan = [&](void* memory) { give_back(memory, stream); };
  const std::unique_ptr<void, decltype(end_loan)> memory(borrow(pool(), bytes, stream), end_loan);
  use(memory.get());
}

void* Workspaces::pool() {
  const std::lock_guard lock(pool_mutex_);
  if (pool_ == nullptr) pool_ = make_pool();
  return pool_;
}

}  // namespace gemmloom
