#include "backend/emulator/memory.hpp"

namespace gemmloom::emulator {

AddressSpaces::AddressSpaces(const Lanes& lanes, const Geometry& geometry, int first_workgroup,
                             std::span<const Region> regions, Observer* observer)
    : lanes_(lanes),
      first_workgroup_(first_workgroup),
      cluster_size_(geometry.cluster_size),
      shared_bytes_(geometry.shared_bytes),
      shared_(u64{shared_bytes_} * cluster_size_, std::byte{poison_byte}),
      regions_(regions),
      observer_(observer) {}

void AddressSpaces::refuse(u32 offset, u32 count, u32 alignment) const {
  if (u64{offset} + count > shared_bytes_) {
    lanes_.fail(Hazard::out_of_bounds, "{} bytes at offset {} lie outside the {} of shared memory",
                count, static_cast<int>(offset), shared_bytes_);
  }
  lanes_.fail(Hazard::misaligned, "shared offset {} is not a multiple of {}", offset, alignment);
}

Bytes AddressSpaces::locate(Global at, u32 count, u32 alignment, Use use) const {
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
  lanes_.fail(Hazard::out_of_bounds, "{} bytes at global address {:#x} {}; the launch has{}", count,
              at.address, read_only ? "are read-only" : "lie outside every region",
              regions.empty() ? " none" : regions);
}

Bytes AddressSpaces::in_peer(Bytes bytes, int rank) const {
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

}  // namespace gemmloom::emulator
