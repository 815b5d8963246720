// Scratch memory for calls that bring none, on any GPU. Nothing here waits for the caller's work.
#pragma once

#include "support/basics.hpp"

namespace gemmloom {

/// Must outlive every graph that captures its memory. Each back end supplies its runtime's calls.
class Workspaces {
 public:
  /// The most idle memory that a pool keeps once the GPU has been waited for.
  static constexpr std::uint64_t kept_bytes = std::uint64_t{256} << 20;

  virtual ~Workspaces() = default;

  /// As Device::with_workspace. The thread's capture mode must be relaxed.
  void lend(std::size_t bytes, void* stream, const std::function<void(void*)>& use) {
    if (bytes == 0) return use(nullptr);
    if (void* owned = for_graph(bytes, stream)) return use(owned);
    const auto end_loan = [&](void* memory) { give_back(memory, stream); };
    const std::unique_ptr<void, decltype(end_loan)> memory(borrow(pool(), bytes, stream), end_loan);
    use(memory.get());
  }

  /// Frees what no work can use any more.
  void release() { trim(pool()); }

 protected:
  void* pool() {
    const std::lock_guard lock(pool_mutex_);
    if (pool_ == nullptr) pool_ = make_pool();
    return pool_;
  }

 private:
  /// A stream-ordered pool that never makes one stream wait for another.
  virtual void* make_pool() = 0;
  virtual void* borrow(void* pool, std::size_t bytes, void* stream) = 0;
  virtual void give_back(void* memory, void* stream) = 0;
  virtual void trim(void* pool) = 0;
  /// Memory that the graph which `stream` is capturing owns. With null, the call borrows.
  virtual void* for_graph(std::size_t /*bytes*/, void* /*stream*/) { return nullptr; }

  std::mutex pool_mutex_;
  void* pool_ = nullptr;
};

}  // namespace gemmloom
