// Where a lane is, and how lanes wait for one another.
#pragma once

#include "gemmloom/kernel/arch/target.hpp"
#include "gemmloom/kernel/core/spec.hpp"

namespace gemmloom::detail {

/// Kinds of instruction, as AMD's scheduling hints number them.
enum class Unit : int {
  matrix = 0x8,
  global_read = 0x20,
  shared_read = 0x100,
  shared_write = 0x200
};

#if GEMMLOOM_EMULATED

inline u32 thread_index() { return hooks::machine->place().thread; }
inline u32 workgroup_index() { return hooks::machine->place().workgroup; }
inline u32 workgroup_count() { return hooks::machine->place().workgroups; }
inline u32 cluster_rank() { return hooks::machine->place().cluster_rank; }
inline u32 wave_index() { return thread_index() / wave_lanes; }
inline bool elect_one() { return thread_index() % wave_lanes == 0; }

inline void barrier(int id, int threads, hooks::Purpose purpose, Site site) {
  hooks::machine->barrier(id, threads, purpose, site);
}
inline void wave_sync(Site site = Site::here()) { hooks::machine->wave_sync(site); }
inline u32 wave_broadcast(u32 value, Site site = Site::here()) {
  return hooks::machine->wave_broadcast(value, site);
}
/// As on NVIDIA's chips, it takes the whole wave.
inline Shared shared_memory(Site site = Site::here()) {
  return {wave_broadcast(hooks::machine->shared_memory().address, site)};
}
inline u32 wave_exchange(u32 value, u32 lane_xor, Site site = Site::here()) {
  return hooks::machine->wave_exchange(value, lane_xor, site);
}
inline void cluster_sync(Site site = Site::here()) { hooks::machine->cluster_sync(site); }
inline void wait_for_earlier_grids(Site site = Site::here()) {
  hooks::machine->wait_for_earlier_grids(site);
}
inline void let_next_grid_start() {}
inline void sched_fence() {}
inline void reconverge() {}
template <int Registers>
void shrink_registers() {}
template <int Registers>
void grow_registers() {}

#elif GEMMLOOM_AMD

GEMMLOOM_INLINE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
GEMMLOOM_INLINE u32 workgroup_index() { return __builtin_amdgcn_workgroup_id_x(); }
/// The first hidden argument of a version 5 code object.
GEMMLOOM_INLINE u32 workgroup_count() {
  using Constant = const __attribute__((address_space(4))) u32;
  return *static_cast<Constant*>(__builtin_amdgcn_implicitarg_ptr());
}
GEMMLOOM_INLINE u32 wave_broadcast(u32 value, Site = {}) {
  return __builtin_amdgcn_readfirstlane(value);
}
GEMMLOOM_INLINE u32 wave_exchange(u32 value, u32 lane_xor, Site = {}) {
  return __builtin_amdgcn_ds_bpermute(((thread_index() % wave_lanes) ^ lane_xor) * 4, value);
}
GEMMLOOM_INLINE u32 wave_index() { return wave_broadcast(thread_index() / wave_lanes); }
/// Kernels declare no LDS of their own, so what the launch asks for starts at 0. If the compiler
/// knew that, it would turn additions to ORs and keep each address in a register of its own.
GEMMLOOM_INLINE Shared shared_memory() {
  u32 start = 0;
  asm("" : "+s"(start));
  return {start};
}

/// The fences cover LDS alone, so that global loads stay in flight across the barrier.
GEMMLOOM_INLINE void barrier(int, int, hooks::Purpose, Site) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  // Clang 22 drops the fence's own wait in a loop where only the back edge has LDS traffic pending.
#ifdef __GFX12__
  asm volatile("s_wait_dscnt 0" ::: "memory");
#else
  __builtin_amdgcn_s_waitcnt(this_target == Target::gfx1100 ? 0xfc07 : 0xc07f);  // lgkmcnt(0)
#endif
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}
GEMMLOOM_INLINE void wave_sync(Site = {}) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
GEMMLOOM_INLINE void sched_fence() { __builtin_amdgcn_sched_barrier(0); }
GEMMLOOM_INLINE void reconverge() {}
GEMMLOOM_INLINE void wait_for_earlier_grids(Site = {}) {}
GEMMLOOM_INLINE void let_next_grid_start() {}

// NVIDIA's alone: declared so that the parts which use them parse.
u32 cluster_rank();
bool elect_one();
void cluster_sync(Site = {});

#else

GEMMLOOM_INLINE u32 thread_index() { return threadIdx.x; }
GEMMLOOM_INLINE u32 workgroup_index() { return blockIdx.x; }
GEMMLOOM_INLINE u32 workgroup_count() { return gridDim.x; }
GEMMLOOM_INLINE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
GEMMLOOM_INLINE u32 wave_broadcast(u32 value, Site = {}) { return __shfl_sync(~0U, value, 0); }
/// The value of lane `lane ^ lane_xor`. The whole wave calls it, and it orders no memory.
GEMMLOOM_INLINE u32 wave_exchange(u32 value, u32 lane_xor, Site = {}) {
  return __shfl_xor_sync(~0U, value, lane_xor);
}
/// Call it with the wave converged. The shuffle tells the compiler that the value is uniform.
GEMMLOOM_INLINE u32 wave_index() { return wave_broadcast(threadIdx.x / wave_lanes); }
/// True in one lane of a converged wave, always the same one.
GEMMLOOM_INLINE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}
/// Call it with the wave converged. Without the shuffle, ptxas reads a slow special register to
/// find the address again in each turn of a loop.
GEMMLOOM_INLINE Shared shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return {wave_broadcast(static_cast<u32>(__cvta_generic_to_shared(dynamic_shared)))};
}

GEMMLOOM_INLINE void barrier(int id, int threads, hooks::Purpose, Site) {
  if (threads == 0) {
    __syncthreads();
  } else {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
}
GEMMLOOM_INLINE void wave_sync(Site = {}) { __syncwarp(); }
/// Orders nothing that a kernel may rely on. It shows ptxas that the wave is together again, so
/// that loop state can live in uniform registers.
GEMMLOOM_INLINE void reconverge() { __syncwarp(); }
/// Makes each workgroup's fresh mbarriers usable by the whole cluster.
GEMMLOOM_INLINE void cluster_sync(Site = {}) {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; "
      "barrier.cluster.wait;" ::
          : "memory");
}
GEMMLOOM_INLINE void wait_for_earlier_grids(Site = {}) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
GEMMLOOM_INLINE void let_next_grid_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
/// Keeps the compiler from moving memory accesses across this point. Emits no instruction.
GEMMLOOM_INLINE void sched_fence() { asm volatile("" ::: "memory"); }
template <int Registers>
GEMMLOOM_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
GEMMLOOM_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

#endif

GEMMLOOM_INLINE u32 lane_index() { return thread_index() % wave_lanes; }

/// The sum, or else the largest, of a converged wave's values. The compiler knows it to be uniform.
template <bool Sums>
GEMMLOOM_INLINE u32 wave_reduce(u32 value, [[maybe_unused]] Site site = Site::here()) {
#if GEMMLOOM_PTX
  return Sums ? __reduce_add_sync(~0U, value) : __reduce_max_sync(~0U, value);
#else
  for (u32 bit = 1; bit < wave_lanes; bit *= 2) {
    const u32 other = wave_exchange(value, bit, site);
    value = Sums ? value + other : greater(value, other);
  }
  return value;
#endif
}

/// Word j of each four lanes' lane i becomes word i of their lane j.
GEMMLOOM_INLINE void transpose_in_quads(u32 (&words)[4]) {
  GEMMLOOM_UNROLL
  for (u32 step = 0; step < 4; ++step) {
    const u32 bit = step / 2 + 1, low = step % 2 * (3 - bit);
    const bool upper = (lane_index() & bit) != 0;
    const u32 taken = wave_exchange(upper ? words[low] : words[low + bit], bit);
    words[low] = upper ? taken : words[low];
    words[low + bit] = upper ? words[low + bit] : taken;
  }
}

struct WaveSums {
  u32 before, total;  // of the lower lanes' values, and of all
};
GEMMLOOM_INLINE WaveSums wave_sums(u32 value) {
  WaveSums sums{0, value};
  GEMMLOOM_UNROLL
  for (u32 bit = 1; bit < wave_lanes; bit *= 2) {
    const u32 other = wave_exchange(sums.total, bit);
    sums.before += (lane_index() & bit) != 0 ? other : 0;
    sums.total += other;
  }
  return sums;
}

/// While it lives, a hint to issue this wave's instructions first. NVIDIA's schedulers take none.
template <bool Wanted = true>
struct Priority {
  GEMMLOOM_INLINE Priority() { set<1>(); }
  GEMMLOOM_INLINE ~Priority() { set<0>(); }
  Priority(const Priority&) = delete;
  Priority& operator=(const Priority&) = delete;

 private:
  template <int Level>
  GEMMLOOM_INLINE static void set() {
    if constexpr (Wanted) {
      sched_fence();
#if GEMMLOOM_AMD
      __builtin_amdgcn_s_setprio(Level);
#endif
      sched_fence();
    }
  }
};

/// Asks AMD's compiler to place `Count` instructions of a kind next, out of those since the last
/// sched_fence(). It never breaks a dependence to do so.
template <Unit Kind, int Count>
GEMMLOOM_INLINE void schedule_next() {
#if GEMMLOOM_AMD
  if constexpr (Count > 0) __builtin_amdgcn_sched_group_barrier(static_cast<int>(Kind), Count, 0);
#endif
}

/// As sched_fence(), on AMD alone, but memory accesses and scalar instructions may pass it.
GEMMLOOM_INLINE void order_arithmetic() {
#if GEMMLOOM_AMD
  __builtin_amdgcn_sched_barrier(0x3f4);
#endif
}

/// Makes AMD's compiler finish computing `value` here. Else it may put that off past a fence, and
/// keep all the inputs in registers meanwhile.
template <class T>
GEMMLOOM_INLINE void settle([[maybe_unused]] T& value) {
#if GEMMLOOM_AMD
  asm volatile("" : "+v"(value));
#endif
}

/// The same for neighbouring sums, which stay side by side.
template <int Count>
GEMMLOOM_INLINE void settle_all([[maybe_unused]] float* sums) {
#if GEMMLOOM_AMD
  using Sums [[gnu::aligned(4)]] = float __attribute__((ext_vector_type(Count)));
  settle(*reinterpret_cast<Sums*>(sums));
#endif
}

/// Hides from the compiler where a lane's value came from, so that it is worked out here, once.
template <class T>
GEMMLOOM_INLINE T as_given(T value) {
#if GEMMLOOM_AMD
  asm("" : "+v"(value));
#elif GEMMLOOM_PTX
  if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(value));
#endif
  return value;
}

/// Waits for the whole workgroup, and orders its shared memory.
GEMMLOOM_INLINE void block_sync(Site site = Site::here()) {
  barrier(0, 0, hooks::Purpose::safety, site);
}

/// A barrier that only keeps waves in step: the kernel must be right without it.
GEMMLOOM_INLINE void pacing_sync(Site site = Site::here()) {
  barrier(0, 0, hooks::Purpose::pacing, site);
}

/// The `Size` consecutive lanes that share a tile. No part assumes that they are the workgroup.
template <int Size>
struct Team {
  static constexpr int size = Size;
  u32 index;  // of the team in the workgroup
  u32 wave;   // in the team
  u32 rank;   // of the lane in the team

  GEMMLOOM_INLINE static Team of_this_lane() {
    constexpr u32 waves = Size / wave_lanes;
    const u32 wave = wave_index();
    return {wave / waves, wave % waves, thread_index() % Size};
  }
  /// Any other team must call stand_by() meanwhile, for AMD has only the workgroup's barrier.
  GEMMLOOM_INLINE void sync(Site site = Site::here()) const {
    if constexpr (is_amd(this_target)) {
      block_sync(site);
    } else {
      barrier(1 + static_cast<int>(index), Size, hooks::Purpose::safety, site);
    }
  }
  /// A barrier of two teams, which need not be at the same place in the code.
  GEMMLOOM_INLINE void meet(Site site = Site::here()) const {
    if constexpr (is_amd(this_target)) {
      block_sync(site);
    } else {
      barrier(15, 2 * Size, hooks::Purpose::safety, site);
    }
  }
  /// Lets another team's sync() pass. It may wait, but promises no order.
  GEMMLOOM_INLINE void stand_by(Site site = Site::here()) const {
    if constexpr (is_amd(this_target)) block_sync(site);
  }
};

}  // namespace gemmloom::detail
