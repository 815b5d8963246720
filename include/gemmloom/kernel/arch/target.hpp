// What differs between a GPU compiler and the host compiler that builds a kernel for the emulator.
#pragma once

#include "gemmloom/kernel/arch/hooks.hpp"

// A kernel's text defines this first. The host, which serves every target, must ask the Spec.
#ifndef GEMMLOOM_TARGET
#define GEMMLOOM_TARGET sm_90a
#endif

namespace gemmloom::detail {
constexpr Target this_target = Target::GEMMLOOM_TARGET;
constexpr int wave_lanes = wave_size(this_target);

/// Parameters that a loop reads. NVIDIA's instructions take them from where they lie, but AMD's
/// compiler would load them again in each turn.
template <class T>
using LoopParams = Choose<is_amd(this_target), T, const T&>;
}  // namespace gemmloom::detail

// GEMMLOOM_KERNEL(name, Kernel) exports a struct that has Params, threads, shared_bytes and run().
#ifdef __CUDACC_RTC__

#define GEMMLOOM_EMULATED 0
#define GEMMLOOM_PTX 1
#define GEMMLOOM_AMD 0
#define GEMMLOOM_INLINE __forceinline__
#define GEMMLOOM_UNROLL _Pragma("unroll")
#define GEMMLOOM_NO_UNROLL _Pragma("unroll 1")
#define GEMMLOOM_UNROLL_4 _Pragma("unroll 4")
#define GEMMLOOM_KERNEL(name, Kernel)                                                     \
  extern "C" {                                                                            \
  __device__ gemmloom::detail::Footprint gemmloom_footprint{                              \
      gemmloom::detail::Footprint::expected_tag, Kernel::threads, Kernel::shared_bytes};  \
  __global__ void __launch_bounds__(Kernel::threads, gemmloom::detail::residents<Kernel>) \
      name(const __grid_constant__ Kernel::Params params) {                               \
    Kernel::run(params);                                                                  \
  }                                                                                       \
  }

namespace gemmloom::detail {
struct Site {
  static constexpr Site here() { return {}; }
};
/// How many workgroups an SM must have the registers for.
template <class Kernel>
constexpr int residents = 1;
template <class Kernel>
requires requires { Kernel::residents; }
constexpr int residents<Kernel> = Kernel::residents;
}  // namespace gemmloom::detail

#elif defined(__AMDGCN__)

#if __clang_major__ < 20
#error "AMD kernels need clang 20 or later: install clang-22 and lld-22, or set GEMMLOOM_CLANG"
#endif

#define GEMMLOOM_EMULATED 0
#define GEMMLOOM_PTX 0
#define GEMMLOOM_AMD 1
#define GEMMLOOM_INLINE __attribute__((always_inline)) inline
#define GEMMLOOM_UNROLL _Pragma("unroll")
#define GEMMLOOM_NO_UNROLL _Pragma("unroll 1")
#define GEMMLOOM_UNROLL_4 _Pragma("unroll 4")
// The parameter is read where it lies: by name, all of it would be loaded at once and spill.
#define GEMMLOOM_KERNEL(name, Kernel)                                                           \
  extern "C" {                                                                                  \
  __attribute__((visibility("protected"))) gemmloom::detail::Footprint gemmloom_footprint{      \
      gemmloom::detail::Footprint::expected_tag, Kernel::threads, Kernel::shared_bytes};        \
  [[clang::amdgpu_kernel, clang::amdgpu_flat_work_group_size(Kernel::threads, Kernel::threads), \
    gnu::visibility("protected")]] void                                                         \
  name(const Kernel::Params) {                                                                  \
    Kernel::run(*(const Kernel::Params*)__builtin_amdgcn_kernarg_segment_ptr());                \
  }                                                                                             \
  }

namespace gemmloom::detail {
using hooks::Site;
namespace hooks {
/// Never defined: NVIDIA's operations take their emulated form here, so using one fails to link.
extern Machine* machine;
}  // namespace hooks
}  // namespace gemmloom::detail

#else

#define GEMMLOOM_EMULATED 1
#define GEMMLOOM_PTX 0
#define GEMMLOOM_AMD 0
#define GEMMLOOM_INLINE inline
#define GEMMLOOM_UNROLL
#define GEMMLOOM_NO_UNROLL
#define GEMMLOOM_UNROLL_4
#define GEMMLOOM_KERNEL(name, Kernel)                                                         \
  extern "C" {                                                                                \
  __attribute__((visibility("default"))) gemmloom::detail::Footprint gemmloom_footprint{      \
      gemmloom::detail::Footprint::expected_tag, Kernel::threads, Kernel::shared_bytes};      \
  __attribute__((visibility("default"))) void name(gemmloom::detail::hooks::Machine* machine, \
                                                   const void* params) {                      \
    __atomic_store_n(&gemmloom::detail::hooks::machine, machine, __ATOMIC_RELAXED);           \
    Kernel::run(*static_cast<const Kernel::Params*>(params));                                 \
  }                                                                                           \
  }

namespace gemmloom::detail {
using hooks::Site;
namespace hooks {
inline Machine* machine = nullptr;
}
}  // namespace gemmloom::detail

#endif
