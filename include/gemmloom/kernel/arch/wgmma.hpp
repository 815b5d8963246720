// wgmma: four waves multiply 64 rows by N rows, asynchronously.
#pragma once

#include "gemmloom/kernel/arch/mma.hpp"
#include "gemmloom/kernel/arch/wgmma_registers.hpp"

namespace gemmloom::detail {

struct Wgmma {
  using Sums = QuadSums;
  static constexpr int waves = 4;
  static constexpr int m = 64;
  static constexpr int k_bytes = 32;

  /// Whether there is an instruction with `n` columns.
  static constexpr bool has_width(Type input, int n) {
    return n >= 8 && n <= 256 && n % (input == Type::int8 && n > 32 ? 16 : 8) == 0;
  }

  /// Describes the operand that starts `offset` unswizzled bytes into the tile at `tile`.
  template <TileLayout Tile, Major TileMajor>
  GEMMLOOM_INLINE static u64 descriptor(Shared tile, u32 offset) {
    constexpr u64 swizzle = Tile.width() == 128 ? 1 : Tile.width() == 64 ? 2 : 3;
    constexpr u32 leading = TileMajor == Major::k ? 1 : Tile.slab_bytes() >> 4;
    constexpr u64 stride = 8 * Tile.width() >> 4;
    const u32 low = ((tile.address & 0x3FFFFU) >> 4 | leading << 16) + (offset >> 4);
    return swizzle << 62 | stride << 32 | low;
  }

#if !GEMMLOOM_PTX

  static void fence(Site site) { hooks::machine->group_fence(site); }
  static void commit(Site site) { hooks::machine->group_commit(site); }
  template <int Pending>
  static void wait(Site site) {
    hooks::machine->group_wait(Pending, site);
  }
  template <Type Input = Type::f32, class T, int Count>
  static void pin(T (&/*registers*/)[Count]) {}
  template <Type A, int N, Major AMajor, Major BMajor, Type B = A>
  static void multiply(float* d, u64 a, u64 b, bool accumulate, Site site) {
    hooks::machine->group_multiply(
        d, {A, N, a, b, AMajor == Major::mn, BMajor == Major::mn, accumulate, B}, site);
  }
  template <Type Input, int N, Major BMajor, Type B = Input>
  static void multiply_held(float* d, const u32* a, u64 b, bool accumulate, Site site) {
    hooks::machine->group_multiply(
        d, {Input, N, 0, b, false, BMajor == Major::mn, accumulate, B, a}, site);
  }

#else

  GEMMLOOM_INLINE static void fence(Site) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
  GEMMLOOM_INLINE static void commit(Site) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
  template <int Pending>
  GEMMLOOM_INLINE static void wait(Site) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  }
  /// Keeps the compiler from moving a use of the sums across a fence or a wait. Sums of int8 must
  /// name their `Input`: as floats they would be moved while in flight, and ptxas would serialise.
  template <Type Input = Type::f32, int Count>
  GEMMLOOM_INLINE static void pin(float (&sums)[Count]) {
    GEMMLOOM_UNROLL
    for (int i = 0; i < Count; ++i) {
      if constexpr (Input == Type::int8) {
        u32 bits = bits_as<u32>(sums[i]);
        asm volatile("" : "+r"(bits)::"memory");
        sums[i] = bits_as<float>(bits);
      } else {
        asm volatile("" : "+f"(sums[i])::"memory");
      }
    }
  }
  template <int Count>
  GEMMLOOM_INLINE static void pin(u32 (&held)[Count]) {
    GEMMLOOM_UNROLL
    for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(held[i])::"memory");
  }

  static constexpr char bf16[] = "k16.f32.bf16.bf16";
  static constexpr char f16[] = "k16.f32.f16.f16";
  static constexpr char tf32[] = "k8.f32.tf32.tf32";
  static constexpr char e4m3_e4m3[] = "k32.f32.e4m3.e4m3";
  static constexpr char e4m3_e5m2[] = "k32.f32.e4m3.e5m2";
  static constexpr char e5m2_e4m3[] = "k32.f32.e5m2.e4m3";
  static constexpr char e5m2_e5m2[] = "k32.f32.e5m2.e5m2";
  static constexpr char int8[] = "k32.s32.s8.s8";
  static constexpr const char* suffix_of(Type a, Type b) {
    if (a == Type::e4m3) return a == b ? e4m3_e4m3 : e4m3_e5m2;
    if (a == Type::e5m2) return a == b ? e5m2_e5m2 : e5m2_e4m3;
    return a == Type::bf16 ? bf16 : a == Type::f16 ? f16 : a == Type::tf32 ? tf32 : int8;
  }
  static constexpr char signs[] = ",1,1";

// clang-format off
#define GEMMLOOM_NAME(i) ", %" #i
#define GEMMLOOM_FLOAT(i) "+f"(d[i])
#define GEMMLOOM_INTEGER(i) "+r"(sums[i])
#define GEMMLOOM_NEXT_FLOAT(i) , GEMMLOOM_FLOAT(i)
#define GEMMLOOM_NEXT_INTEGER(i) , GEMMLOOM_INTEGER(i)
// The inputs after the sums are B, scale-d, the suffix, the flags, and then those of A.
#define GEMMLOOM_WGMMA(kind, n, b_at, accumulate_at, suffix_at, flags_at, a_text, ...) \
  if constexpr (N == n) {                                                              \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %" #accumulate_at ", 0;\n"            \
                 "wgmma.mma_async.sync.aligned.m64n" #n "%" #suffix_at                 \
                 " {%0" GEMMLOOM_SUMS_##n(GEMMLOOM_NAME) "}, " a_text ", %" #b_at      \
                 ", p%" #flags_at "; }"                                                \
                 : GEMMLOOM_##kind(0) GEMMLOOM_SUMS_##n(GEMMLOOM_NEXT_##kind)          \
                 : "l"(b), "r"(static_cast<u32>(accumulate)), "C"(suffix), "C"(flags), \
                   __VA_ARGS__);                                                       \
  }
#define GEMMLOOM_WGMMA_FLOATS(n, i0, i1, i2, i3, a0, ...) \
  GEMMLOOM_WGMMA(FLOAT, n, i0, i1, i2, i3, "%" #a0, "l"(a))
#define GEMMLOOM_WGMMA_INTEGERS(n, i0, i1, i2, i3, a0, ...) \
  GEMMLOOM_WGMMA(INTEGER, n, i0, i1, i2, i3, "%" #a0, "l"(a))
#define GEMMLOOM_WGMMA_HELD(n, i0, i1, i2, i3, a0, a1, a2, a3)                         \
  GEMMLOOM_WGMMA(FLOAT, n, i0, i1, i2, i3, "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}", \
                 "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
  // clang-format on

  template <Type A, int N, Major AMajor, Major BMajor, Type B = A>
  GEMMLOOM_INLINE static void multiply(float* d, u64 a, u64 b, bool accumulate, Site) {
    static_assert(nvidia_multiplies(A, B) && A != Type::f64 && has_width(A, N));
    static_assert(bytes_of(A) == 2 || (AMajor == Major::k && BMajor == Major::k));
    constexpr const char* suffix = suffix_of(A, B);
    // Floats take two signs, and those of 16 bits two transposition flags as well.
    static constexpr char with_majors[] = {',', '1',
                                           ',', '1',
                                           ',', AMajor == Major::mn ? '1' : '0',
                                           ',', BMajor == Major::mn ? '1' : '0',
                                           '\0'};
    constexpr const char* flags = A == Type::int8    ? no_suffix
                                  : bytes_of(A) == 2 ? with_majors
                                                     : signs;
    if constexpr (A == Type::int8) {
      // PTX wants integer registers. With pin<Type::int8>, the casts leave no moves.
      u32 sums[N / 2];
      GEMMLOOM_UNROLL
      for (int i = 0; i < N / 2; ++i) sums[i] = bits_as<u32>(d[i]);
      GEMMLOOM_WGMMA_WIDTHS(GEMMLOOM_WGMMA_INTEGERS)
      GEMMLOOM_UNROLL
      for (int i = 0; i < N / 2; ++i) d[i] = bits_as<float>(sums[i]);
    } else {
      GEMMLOOM_WGMMA_WIDTHS(GEMMLOOM_WGMMA_FLOATS)
    }
  }

  /// `a` is four registers, which each wave fills with its 16 rows as for mma.sync. Like the sums,
  /// they are pinned before the fence, and left alone until the wait.
  template <Type Input, int N, Major BMajor, Type B = Input>
  GEMMLOOM_INLINE static void multiply_held(float* d, const u32* a, u64 b, bool accumulate, Site) {
    static_assert(nvidia_multiplies(Input, B) && Input != Type::int8 && has_width(Input, N));
    constexpr const char* suffix = suffix_of(Input, B);
    static constexpr char with_major[] = {',', '1', ',', '1', ',', BMajor == Major::mn ? '1' : '0',
                                          '\0'};
    constexpr const char* flags = bytes_of(Input) == 2 ? with_major : signs;
    GEMMLOOM_WGMMA_WIDTHS(GEMMLOOM_WGMMA_HELD)
  }

#endif
};

/// Tells the checker that ordinary code is about to use these registers.
GEMMLOOM_INLINE void touch_registers([[maybe_unused]] const void* first, [[maybe_unused]] int bytes,
                                     [[maybe_unused]] Site site) {
#if GEMMLOOM_EMULATED
  hooks::machine->touch_registers(first, bytes, site);
#endif
}

}  // namespace gemmloom::detail
