// Loads, stores, atomics and cp.async, on handles.
#pragma once

#include "gemmloom/kernel/arch/target.hpp"

namespace gemmloom::detail {

/// The same bits as another type.
template <class To, class From>
GEMMLOOM_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
#if !GEMMLOOM_PTX
  return __builtin_bit_cast(To, from);
#else
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
#endif
}

/// Only a hint.
GEMMLOOM_INLINE void prefetch_to_l1([[maybe_unused]] Global at) {
#if GEMMLOOM_PTX
  asm volatile("prefetch.global.L1 [%0];" ::"l"(at.address));
#endif
}

#if GEMMLOOM_EMULATED

template <class T, class Handle>
T load(Handle from, Site site = Site::here()) {
  T value;
  hooks::machine->load(&value, from, sizeof(T), site);
  return value;
}
template <class T, class Handle>
void store(Handle to, const T& value, Site site = Site::here()) {
  hooks::machine->store(to, &value, sizeof(T), site);
}
inline u64 load_acquire(Global from, Site site = Site::here()) {
  return hooks::machine->load_acquire(from, site);
}
inline u64 compare_and_swap(Global at, u64 expected, u64 value, Site site = Site::here()) {
  return hooks::machine->compare_and_swap(at, expected, value, site);
}

inline void copy_async(Shared to, Global from, bool valid, Site site) {
  hooks::machine->copy_async(to, from, valid, site);
}
inline void copy_word_async(Shared to, Global from, Site site) {
  hooks::machine->copy_word_async(to, from, site);
}
inline void commit_copies(Site site = Site::here()) { hooks::machine->copy_async_commit(site); }
template <int Pending>
void wait_for_copies(Site site = Site::here()) {
  hooks::machine->copy_async_wait(Pending, site);
}

#elif GEMMLOOM_AMD

/// The compiler's own vector type.
template <class T, int Count>
using Packed = T __attribute__((ext_vector_type(Count)));
/// What moves a T in one access.
template <class T>
using Bits = Choose<sizeof(T) <= 2, Choose<sizeof(T) == 1, u8, u16>,
                    Choose<sizeof(T) == 4, u32, Packed<u32, (sizeof(T) + 3) / 4> > >;

// Named address spaces give ds_ and global_ instructions, where a plain pointer would give flat_.
template <class T>
GEMMLOOM_INLINE auto* pointer_to(Shared at) {
  return reinterpret_cast<__attribute__((address_space(3))) T*>(at.address);
}
template <class T>
GEMMLOOM_INLINE auto* pointer_to(Global at) {
  return reinterpret_cast<__attribute__((address_space(1))) T*>(at.address);
}

template <class T, class Handle>
GEMMLOOM_INLINE T load(Handle from, Site = {}) {
  const Bits<T> bits = *pointer_to<Bits<T> >(from);
  return __builtin_bit_cast(T, bits);
}
template <class T, class Handle>
GEMMLOOM_INLINE void store(Handle to, const T& value, Site = {}) {
  *pointer_to<Bits<T> >(to) = __builtin_bit_cast(Bits<T>, value);
}
GEMMLOOM_INLINE u64 load_acquire(Global from, Site = {}) {
  return __scoped_atomic_load_n(pointer_to<u64>(from), __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE);
}
GEMMLOOM_INLINE u64 compare_and_swap(Global at, u64 expected, u64 value, Site = {}) {
  __scoped_atomic_compare_exchange_n(pointer_to<u64>(at), &expected, value, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE);
  return expected;
}

// NVIDIA's alone: see buffer.hpp for AMD's copies.
void copy_async(Shared to, Global from, bool valid, Site);
void copy_word_async(Shared to, Global from, Site);
void commit_copies(Site = {});

/// Waits until only this wave's newest `Pending` global accesses are in flight.
template <int Pending>
GEMMLOOM_INLINE void wait_for_copies(Site = {}) {
  asm volatile("s_waitcnt vmcnt(%0)" ::"n"(Pending) : "memory");
}

#else

GEMMLOOM_INLINE void* pointer_to(Shared at) { return __cvta_shared_to_generic(at.address); }
GEMMLOOM_INLINE void* pointer_to(Global at) { return __cvta_global_to_generic(at.address); }

template <class T, class Handle>
GEMMLOOM_INLINE T load(Handle from, Site = {}) {
  return *static_cast<const T*>(pointer_to(from));
}
template <class T, class Handle>
GEMMLOOM_INLINE void store(Handle to, const T& value, Site = {}) {
  *static_cast<T*>(pointer_to(to)) = value;
}
#define GEMMLOOM_LOAD_IF(type, constraint)                                               \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global." type " %0, [%1]; }" \
               : constraint(value)                                                       \
               : "l"(from.address), "r"(static_cast<u32>(wanted))                        \
               : "memory")

/// A value, or zeros. It is predicated, where a plain `if` would branch and wait for each load.
template <class T>
GEMMLOOM_INLINE T load_if(bool wanted, Global from, Site = {}) {
  Choose<sizeof(T) <= 2, u16, Choose<sizeof(T) == 4, float, double> > value{};
  if constexpr (sizeof(T) == vector_bytes) {
    Vector<u32> words{};
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0; "
        "@p ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3])
        : "l"(from.address), "r"(static_cast<u32>(wanted))
        : "memory");
    return bits_as<T>(words);
  } else if constexpr (sizeof(T) == 1) {
    GEMMLOOM_LOAD_IF("u8", "+h");
    return bits_as<T>(static_cast<u8>(value));
  } else {
    if constexpr (sizeof(T) == 2) {
      GEMMLOOM_LOAD_IF("u16", "+h");
    } else if constexpr (sizeof(T) == 4) {
      GEMMLOOM_LOAD_IF("f32", "+f");
    } else {
      GEMMLOOM_LOAD_IF("f64", "+d");
    }
    return bits_as<T>(value);
  }
}
/// Predicated too, so that neighbouring stores can share the work of their addresses.
GEMMLOOM_INLINE void store_if(bool wanted, Global to, const Vector<u32>& words, Site = {}) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.u32 [%4], {%0, %1, %2, %3}; }" ::"r"(
          words.at[0]),
      "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]), "l"(to.address),
      "r"(static_cast<u32>(wanted))
      : "memory");
}
GEMMLOOM_INLINE void prefetch_to_l2(Global at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at.address));
}
GEMMLOOM_INLINE u64 load_acquire(Global from, Site = {}) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from.address) : "memory");
  return value;
}
GEMMLOOM_INLINE u64 compare_and_swap(Global at, u64 expected, u64 value, Site = {}) {
  u64 found;
  asm volatile("atom.acq_rel.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(found)
               : "l"(at.address), "l"(expected), "l"(value)
               : "memory");
  return found;
}

/// Starts copying one vector, or writing zeros if it is not `valid`.
GEMMLOOM_INLINE void copy_async(Shared to, Global from, bool valid, Site) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to.address),
               "l"(from.address), "r"(valid ? vector_bytes : 0)
               : "memory");
}
GEMMLOOM_INLINE void copy_word_async(Shared to, Global from, Site) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;" ::"r"(to.address),
               "l"(from.address)
               : "memory");
}
/// Closes a group of this lane's copies.
GEMMLOOM_INLINE void commit_copies(Site = {}) {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
/// Waits until only this lane's newest `Pending` groups are in flight.
template <int Pending>
GEMMLOOM_INLINE void wait_for_copies(Site = {}) {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#endif

#if !GEMMLOOM_PTX
template <class T>
GEMMLOOM_INLINE T load_if(bool wanted, Global from, Site site = Site::here()) {
  return wanted ? load<T>(from, site) : T{};
}
GEMMLOOM_INLINE void store_if(bool wanted, Global to, const Vector<u32>& words,
                              Site site = Site::here()) {
  if (wanted) store(to, words, site);
}
GEMMLOOM_INLINE void prefetch_to_l2(Global /*at*/) {}
#endif

}  // namespace gemmloom::detail
