// Barriers in shared memory, which count arrivals and bytes.
#pragma once

#include "gemmloom/kernel/arch/memory.hpp"

// Between workgroups, PTX's memory model asks for the cluster's scope. Its plain release and
// acquire flush every cache, so these order shared memory alone. Before CUDA 12.8 there are no such
// fences, and the workgroup's scope gives the same arrivals and waits in machine code.
#if GEMMLOOM_PTX && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define GEMMLOOM_CLUSTER_SCOPE ".relaxed.cluster"
#define GEMMLOOM_CLUSTER_RELEASE "fence.release.sync_restrict::shared::cta.cluster;"
#define GEMMLOOM_CLUSTER_ACQUIRE "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define GEMMLOOM_CLUSTER_SCOPE ""
#define GEMMLOOM_CLUSTER_RELEASE ""
#define GEMMLOOM_CLUSTER_ACQUIRE ""
#endif

namespace gemmloom::detail {

class Mbarrier {
 public:
  static constexpr int bytes = 8;

  /// With `in_cluster`, other workgroups may arrive on it.
  constexpr explicit Mbarrier(Shared at, bool in_cluster = false)
      : at_(at), in_cluster_(in_cluster) {}
  /// The barrier `index` places on, in an array of them.
  constexpr Mbarrier operator[](u32 index) const {
    return Mbarrier(at_ + index * bytes, in_cluster_);
  }
  constexpr Shared address() const { return at_; }

#if !GEMMLOOM_PTX

  void init(int arrivals, Site site = Site::here()) const {
    hooks::machine->mbarrier_init(at_, arrivals, site);
  }
  void arrive(Site site = Site::here()) const {
    arrive_in(hooks::machine->place().cluster_rank, site);
  }
  template <bool Releases = true>
  void arrive_in(int rank, Site site = Site::here()) const {
    hooks::machine->mbarrier_arrive(at_, rank, site);
  }
  void arrive_expecting(int byte_count, Site site = Site::here()) const {
    hooks::machine->mbarrier_arrive_expecting(at_, byte_count, site);
  }
  void arrive_after_copies(Site site = Site::here()) const {
    hooks::machine->copy_async_arrive(at_, site);
  }
  void wait(u32 parity, Site site = Site::here()) const {
    hooks::machine->mbarrier_wait(at_, parity, site);
  }
  static Shared seen_from_here(int /*rank*/, Shared at) { return at; }
  void send(int rank, Shared to, const Vector<float>& value, Site site = Site::here()) const {
    hooks::machine->send(to, rank, &value, at_, site);
  }

#else

  GEMMLOOM_INLINE void init(int arrivals, Site = {}) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at_.address), "r"(arrivals)
                 : "memory");
  }
  GEMMLOOM_INLINE void arrive(Site = {}) const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at_.address) : "memory");
  }
  /// Arrives on this barrier's twin in the cluster's workgroup `rank`.
  /// Only what lanes read or wrote needs releasing: wgmma's reads end with its wait.
  template <bool Releases = true>
  GEMMLOOM_INLINE void arrive_in(int rank, Site = {}) const {
    if constexpr (Releases) asm volatile(GEMMLOOM_CLUSTER_RELEASE "" : : : "memory");
    asm volatile("mbarrier.arrive" GEMMLOOM_CLUSTER_SCOPE
                 ".shared::cluster.b64 _, [%0];" ::"r"(in_rank(at_, rank))
                 : "memory");
  }
  GEMMLOOM_INLINE void arrive_expecting(int byte_count, Site = {}) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at_.address),
                 "r"(byte_count)
                 : "memory");
  }
  /// Arrives once this lane's cp.async copies have landed. The lane does not wait.
  GEMMLOOM_INLINE void arrive_after_copies(Site = {}) const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(at_.address)
                 : "memory");
  }
  /// Waits until the phase of this parity has ended. On a fresh barrier, parity 1 passes.
  GEMMLOOM_INLINE void wait(u32 parity, Site = {}) const {
#define GEMMLOOM_WAIT(scope, then)                                                              \
  asm volatile("{ .reg .pred done;\nagain: mbarrier.try_wait.parity" scope                      \
               ".shared::cta.b64 done, [%0], %1;\n@!done bra again; }" then ::"r"(at_.address), \
               "r"(parity)                                                                      \
               : "memory")
    if (in_cluster_) {
      GEMMLOOM_WAIT(GEMMLOOM_CLUSTER_SCOPE, GEMMLOOM_CLUSTER_ACQUIRE);
    } else {
      GEMMLOOM_WAIT("", "");
    }
#undef GEMMLOOM_WAIT
  }
  /// The handle that `send` takes for a place in workgroup `rank`. Offsets may be added to it.
  GEMMLOOM_INLINE static Shared seen_from_here(int rank, Shared at) { return {in_rank(at, rank)}; }
  /// Stores a vector in workgroup `rank`, and counts its bytes on this barrier's twin there.
  GEMMLOOM_INLINE void send(int rank, Shared to, const Vector<float>& value, Site = {}) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
        "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(to.address),
        "r"(in_rank(at_, rank)), "f"(value.at[0]), "f"(value.at[1]), "f"(value.at[2]),
        "f"(value.at[3])
        : "memory");
  }

 private:
  GEMMLOOM_INLINE static u32 in_rank(Shared at, int rank) {
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(at.address), "r"(rank));
    return address;
  }

#endif

 private:
  Shared at_;
  bool in_cluster_;
};

}  // namespace gemmloom::detail
