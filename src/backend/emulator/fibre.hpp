// Stacks that take turns on one thread.
#pragma once

#include <csetjmp>

#include "support/basics.hpp"

namespace gemmloom::emulator {

/// Where a stack left off.
struct Context {
  std::jmp_buf registers;
};

/// Saves the caller in `from` and resumes `to`.
void switch_context(Context& from, Context& to);
/// Resumes `to`, and never unwinds the caller's stack: it must own nothing.
[[noreturn]] void jump_to(Context& to);

class Fibre {
 public:
  /// The calling thread's fibre number `index`. Fibres are costly to make, so they are kept.
  static Fibre& of_this_thread(std::size_t index);

  /// A context that calls `body`, which must not return, on this fibre's emptied stack.
  /// The fibre saves itself there whenever it switches away.
  Context& start(void (*body)(void*), void* argument);

 private:
  struct Unmap {
    void operator()(void* mapping) const;
  };

  explicit Fibre(std::size_t index);
  static void enter();

  std::unique_ptr<void, Unmap> mapping_;
  Context base_{}, current_{};
  void (*body_)(void*) = nullptr;
  void* argument_ = nullptr;
};

}  // namespace gemmloom::emulator
