// swapcontext makes a system call, so it only starts a fibre; _longjmp does the switching.
// The fortified _longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "backend/emulator/fibre.hpp"

#include <sys/mman.h>
#include <ucontext.h>

namespace gemmloom::emulator {
namespace {

constexpr std::size_t guard_bytes = std::size_t{64} << 10;
constexpr std::size_t stack_bytes = std::size_t{256} << 10;

thread_local Fibre* newborn = nullptr;
thread_local Context maker;

}  // namespace

void switch_context(Context& from, Context& to) {
  if (_setjmp(from.registers) == 0) jump_to(to);
}

void jump_to(Context& to) { _longjmp(to.registers, 1); }

Fibre& Fibre::of_this_thread(std::size_t index) {
  thread_local std::vector<std::unique_ptr<Fibre>> fibres;
  while (fibres.size() <= index) fibres.emplace_back(new Fibre(fibres.size()));
  return *fibres[index];
}

Context& Fibre::start(void (*body)(void*), void* argument) {
  body_ = body;
  argument_ = argument;
  current_ = base_;
  return current_;
}

void Fibre::Unmap::operator()(void* mapping) const { munmap(mapping, guard_bytes + stack_bytes); }

Fibre::Fibre(std::size_t index) {
  void* mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping != MAP_FAILED) mapping_.reset(mapping);
  if (!mapping_ || mprotect(mapping, guard_bytes, PROT_NONE) != 0)
    fail("the emulator is out of memory for its lanes' stacks");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = static_cast<std::byte*>(mapping) + guard_bytes;
  // Lanes run the same code at the same depth: stagger them, or they share a few cache sets.
  context.uc_stack.ss_size = stack_bytes - index % 32 * 704;
  context.uc_link = nullptr;
  makecontext(&context, &Fibre::enter, 0);
  newborn = this;
  if (_setjmp(maker.registers) == 0) setcontext(&context);
}

void Fibre::enter() {
  Fibre* volatile self = newborn;
  if (_setjmp(self->base_.registers) == 0) jump_to(maker);
  self->body_(self->argument_);
}

}  // namespace gemmloom::emulator
