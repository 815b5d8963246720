// A cluster's shared memory and the launch's global memory, with every access checked.
#pragma once

#include "backend/emulator/lanes.hpp"

namespace gemmloom::emulator {

using detail::Global;
using detail::Shared;

/// The unit that swizzles move, and the width of ldmatrix's rows and of a cp.async.
constexpr u32 chunk_bytes = 16;

/// Where TMA and wgmma find the byte at `address`, in rows of `width` bytes (16 is no swizzle).
constexpr u32 swizzle(u32 address, u32 width) {
  return address ^ ((address >> 7) & (width / chunk_bytes - 1)) << 4;
}

enum class Use { read, write };

class AddressSpaces {
 public:
  /// The hardware keeps the start of shared memory for itself. Being a multiple of every swizzle's
  /// period, this lets offsets be swizzled as addresses are.
  static constexpr u32 reserved_bytes = 1024;

  AddressSpaces(const Lanes& lanes, const Geometry& geometry, int first_workgroup,
                std::span<const Region> regions, Observer* observer)
      : lanes_(lanes),
        first_workgroup_(first_workgroup),
        cluster_size_(geometry.cluster_size),
        shared_bytes_(geometry.shared_bytes),
        shared_(u64{shared_bytes_} * cluster_size_, std::byte{poison_byte}),
        regions_(regions),
        observer_(observer) {}

  /// As on an H100, a shared address holds its workgroup's rank in its top byte.
  [[nodiscard]] Shared base() const {
    return {static_cast<u32>(lanes_.running().rank) << 24 | reserved_bytes};
  }

  /// Checks an access by the running lane to its own workgroup's shared memory.
  [[nodiscard]] Bytes locate(Shared at, u32 count, u32 alignment) const {
    const u32 offset = at.address - base().address;
    if (u64{offset} + count > shared_bytes_ || (offset & (alignment - 1)) != 0) {
      refuse(offset, count, alignment);
    }
    return {lanes_.running().event.workgroup, offset, count};
  }
  [[nodiscard, gnu::noinline]] Bytes locate(Global at, u32 count, u32 alignment, Use use) const {
    if ((at.address & (alignment - 1)) != 0) {
      lanes_.fail(Hazard::misaligned, "global address {:#x} is not a multiple of {}", at.address,
                  alignment);
    }
    bool read_only = false;
    for (const Region& region : regions_) {
      const u64 offset = at.address - reinterpret_cast<u64>(region.first);
      if (offset >= region.bytes || count > region.bytes - offset) continue;
      if (use == Use::read || region.writable) return {Bytes::global, at.address, count};
      read_only = true;
    }
    std::string regions;
    for (const Region& region : regions_) {
      regions += fmt::format(" {}+{}", region.first, region.bytes);
    }
    lanes_.fail(Hazard::out_of_bounds, "{} bytes at global address {:#x} {}; the launch has{}",
                count, at.address, read_only ? "are read-only" : "lie outside every region",
                regions.empty() ? " none" : regions);
  }

  /// The same place in the cluster's workgroup `rank`, which must still be running.
  [[nodiscard]] Bytes in_peer(Bytes bytes, int rank) const {
    if (rank < 0 || rank >= cluster_size_) {
      lanes_.fail(Hazard::out_of_bounds, "a cluster of {} has no rank {}", cluster_size_, rank);
    }
    bytes.workgroup = first_workgroup_ + rank;
    if (lanes_.live_lanes(rank) == 0) {
      lanes_.fail(Hazard::early_exit, "workgroup {} has exited, and its shared memory is gone",
                  bytes.workgroup);
    }
    return bytes;
  }

  [[nodiscard]] std::byte* data(Bytes bytes) {
    if (bytes.workgroup == Bytes::global) return reinterpret_cast<std::byte*>(bytes.first);
    return &shared_[u64{shared_bytes_} * (bytes.workgroup - first_workgroup_) + bytes.first];
  }
  /// Fills with a pattern that is a NaN in every type of 16 bits or more, and in e4m3 and e5m2.
  void poison(Bytes bytes) { std::memset(data(bytes), poison_byte, bytes.count); }

  // Each of these does nothing if nobody observes.
  [[nodiscard]] Observer* observer() const { return observer_; }
  [[nodiscard]] Ticket begin(const Event& event) const {
    return observer_ != nullptr ? observer_->begin(event) : 0;
  }
  void report(Ticket ticket, Bytes bytes, Use use) const {
    if (observer_ == nullptr) return;
    use == Use::read ? observer_->read(ticket, bytes) : observer_->write(ticket, bytes);
  }
  void retire(Ticket ticket) const {
    if (observer_ != nullptr) observer_->retire(ticket);
  }

  /// The memory of an access that `lane` makes at once.
  std::byte* access(const Lane& lane, Bytes bytes, Use use) {
    report(begin(lane.event), bytes, use);
    return data(bytes);
  }

 private:
  static constexpr int poison_byte = 0xff;

  [[noreturn]] void refuse(u32 offset, u32 count, u32 alignment) const {
    if (u64{offset} + count > shared_bytes_) {
      lanes_.fail(Hazard::out_of_bounds,
                  "{} bytes at offset {} lie outside the {} of shared memory", count,
                  static_cast<int>(offset), shared_bytes_);
    }
    lanes_.fail(Hazard::misaligned, "shared offset {} is not a multiple of {}", offset, alignment);
  }

  const Lanes& lanes_;
  int first_workgroup_;
  int cluster_size_;
  u32 shared_bytes_;
  std::vector<std::byte> shared_;
  std::span<const Region> regions_;
  Observer* observer_;
};

}  // namespace gemmloom::emulator
