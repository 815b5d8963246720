// Opaque handles on memory. Only arch/ turns one into an access, so the emulator sees them all.
#pragma once

#include "gemmloom/kernel/core/numbers.hpp"

namespace gemmloom::detail {

/// A byte in the workgroup's shared memory.
struct Shared {
  u32 address;
  constexpr Shared operator+(u32 bytes) const { return {address + bytes}; }
};

/// A byte in global memory.
struct Global {
  u64 address;
  constexpr Global operator+(i64 bytes) const { return {address + static_cast<u64>(bytes)}; }
};

/// A tensor's description for the copy engine (TMA). Each back end fills it in its own way.
struct alignas(128) TensorMap {
  u64 opaque[16];
};

/// An element's place in a TensorMap's tensor, innermost dimension first.
struct TensorPoint {
  int inner, outer, batch;
};

/// What a compiled kernel needs at launch. Each binary exports one, because the host
/// cannot work out the needs of a kernel that a user has edited.
struct Footprint {
  static constexpr u64 expected_tag = 0xd1f4'6d6f'6f6c'9e37;
  u64 tag;
  int threads;
  int shared_bytes;
};

}  // namespace gemmloom::detail
