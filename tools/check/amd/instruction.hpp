// What the audit needs to know of one AMD instruction.
#pragma once

#include "gemmloom/kernel/core/target.hpp"
#include "support/basics.hpp"

namespace gemmloom::check::amd {

enum class Kind : std::uint8_t {
  other,
  matrix,
  lds_read,
  lds_write,
  global_load,
  copy_to_lds,
  wait,
  barrier,      // s_barrier, or gfx12's s_barrier_signal
  barrier_end,  // gfx12's s_barrier_wait
  end,
  opaque,  // it may touch LDS or jump in a way that the audit cannot follow
};

/// Where an operation stays until a wait covers it. Only scalar loads return out of order.
enum class Queue : std::uint8_t { vector, lds, scalar, none };

/// A run of 16-bit halves of registers. All files are numbered in one range.
struct Registers {
  int first = 0, end = 0;

  [[nodiscard]] bool overlaps(Registers other) const {
    return first < other.end && other.first < end;
  }
};

constexpr int unlimited = 1 << 20;

struct Instruction {
  std::uint64_t address = 0;
  std::string text;
  Kind kind = Kind::other;
  Queue queue = Queue::none;
  /// What it fills in later, if it is queued.
  Registers result;
  /// What no earlier load may still be filling: all that it reads, and most that it writes.
  std::vector<Registers> operands;
  int lds_bytes = 0;      // of one lane
  int multiply_adds = 0;  // of one lane; a matrix instruction has none
  /// How many operations it leaves in each queue.
  std::array<int, 3> limits{unlimited, unlimited, unlimited};

  [[nodiscard]] int limit(Queue of) const { return limits.at(static_cast<std::size_t>(of)); }
  [[nodiscard]] bool accesses_lds() const {
    return kind == Kind::lds_read || kind == Kind::lds_write;
  }
};

/// `text` is as llvm-objdump prints it, such as "ds_read_b64 v[2:3], v0 offset:16".
Instruction decode(std::string_view text, std::uint64_t address, detail::Target target);

/// For messages: the text and the address.
std::string to_string(const Instruction& instruction);

}  // namespace gemmloom::check::amd
