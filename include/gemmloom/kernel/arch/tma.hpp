// The tensor copy engine. One lane issues each of these.
#pragma once

#include "gemmloom/kernel/arch/mbarrier.hpp"

namespace gemmloom::detail {

#if !GEMMLOOM_PTX

inline void prefetch_map(const TensorMap& /*map*/) {}
template <bool Multicast>
void tensor_load(Shared to, const TensorMap& map, TensorPoint at, Mbarrier landed, u32 ranks,
                 bool /*read_once*/, Site site) {
  hooks::machine->tensor_load(to, map, at, landed.address(), Multicast ? ranks : 0, site);
}
inline void tensor_skip(Shared to, u32 bytes, Mbarrier landed, Site site) {
  hooks::machine->tensor_skip(to, bytes, landed.address(), site);
}
inline void fence_async_proxy(Site site = Site::here()) { hooks::machine->fence_async_proxy(site); }
inline void tensor_store(const TensorMap& map, TensorPoint at, Shared from,
                         Site site = Site::here()) {
  hooks::machine->tensor_store(map, at, from, site);
}
inline void commit_tensor_stores(Site site = Site::here()) {
  hooks::machine->tensor_store_commit(site);
}
template <int Pending>
void wait_for_tensor_stores(Site site = Site::here()) {
  hooks::machine->tensor_store_wait(Pending, site);
}

#else

/// The words that `createpolicy` gives for L2::evict_first and L2::evict_normal.
constexpr u64 l2_policy(bool read_once) {
  return read_once ? 0x12F0'0000'0000'0000 : 0x1000'0000'0000'0000;
}

GEMMLOOM_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

#define GEMMLOOM_TENSOR_LOAD \
  "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

/// With `Multicast`, the box and its signal reach each workgroup in the mask `ranks`.
template <bool Multicast>
GEMMLOOM_INLINE void tensor_load(Shared to, const TensorMap& map, TensorPoint at, Mbarrier landed,
                                 u32 ranks, bool read_once, Site) {
  if constexpr (Multicast) {
    asm volatile(GEMMLOOM_TENSOR_LOAD
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(
                     to.address),
                 "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch),
                 "r"(landed.address().address), "h"(static_cast<u16>(ranks)),
                 "l"(l2_policy(read_once))
                 : "memory");
  } else {
    asm volatile(GEMMLOOM_TENSOR_LOAD
                 ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to.address),
                 "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch),
                 "r"(landed.address().address), "l"(l2_policy(read_once))
                 : "memory");
  }
}

/// Says that these bytes of a stage may hold anything, since no result depends on them. The
/// emulator fills them with NaN. It comes before the lane's arrival on `landed`.
GEMMLOOM_INLINE void tensor_skip(Shared, u32 /*bytes*/, Mbarrier /*landed*/, Site) {}

/// Every lane that wrote shared memory for TMA or wgmma to read calls this before the barrier.
GEMMLOOM_INLINE void fence_async_proxy(Site = {}) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
GEMMLOOM_INLINE void tensor_store(const TensorMap& map, TensorPoint at, Shared from, Site = {}) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(from.address)
      : "memory");
}
GEMMLOOM_INLINE void commit_tensor_stores(Site = {}) {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}
/// Waits until only the newest `Pending` groups may still read shared memory.
template <int Pending>
GEMMLOOM_INLINE void wait_for_tensor_stores(Site = {}) {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

#endif

}  // namespace gemmloom::detail
