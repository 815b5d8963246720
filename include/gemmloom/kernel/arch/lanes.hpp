// Where a lane is, and how lanes wait for one another.
#pragma once

#include "gemmloom/kernel/arch/target.hpp"
#include "gemmloom/kernel/core/spec.hpp"

namespace gemmloom::detail {

constexpr int wave_lanes = wave_size(Target::sm_90a);

#if GEMMLOOM_EMULATED

inline u32 thread_index() { return hooks::machine->place().thread; }
inline u32 workgroup_index() { return hooks::machine->place().workgroup; }
inline u32 workgroup_count() { return hooks::machine->place().workgroups; }
inline u32 cluster_rank() { return hooks::machine->place().cluster_rank; }
inline u32 wave_index() { return thread_index() / wave_lanes; }
inline bool elect_one() { return thread_index() % wave_lanes == 0; }
inline Shared shared_memory() { return hooks::machine->shared_memory(); }

inline void barrier(int id, int threads, hooks::Purpose purpose, Site site) {
  hooks::machine->barrier(id, threads, purpose, site);
}
inline void wave_sync(Site site = Site::here()) { hooks::machine->wave_sync(site); }
inline u32 wave_broadcast(u32 value, Site site = Site::here()) {
  return hooks::machine->wave_broadcast(value, site);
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
/// Call it with the wave converged. The shuffle tells the compiler that the value is uniform.
GEMMLOOM_INLINE u32 wave_index() { return wave_broadcast(threadIdx.x / wave_lanes); }
/// True in one lane of a converged wave, always the same one.
GEMMLOOM_INLINE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}
GEMMLOOM_INLINE Shared shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return {static_cast<u32>(__cvta_generic_to_shared(dynamic_shared))};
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

/// A hint to issue this wave's instructions first. NVIDIA's schedulers take none.
template <bool Raised>
GEMMLOOM_INLINE void set_wave_priority() {}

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
  GEMMLOOM_INLINE void sync(Site site = Site::here()) const {
    barrier(1 + static_cast<int>(index), Size, hooks::Purpose::safety, site);
  }
};

}  // namespace gemmloom::detail
