// Asynchronous copies: cp.async, st.async, TMA and AMD's loads to LDS. Each moves its data as late
// as it may.
#pragma once

#include <vector>

#include "backend/emulator/commit_queue.hpp"
#include "backend/emulator/mbarriers.hpp"
#include "backend/emulator/tensor_map.hpp"

namespace gemmloom::emulator {

class Copies {
 public:
  Copies(Lanes& lanes, AddressSpaces& memory, Mbarriers& mbarriers, detail::Target target);

  void copy_async(Shared to, Global from, bool valid) { start_copy(to, from, chunk_bytes, valid); }
  void copy_to_lanes(Shared wave_start, Global from, int bytes, bool valid);
  void copy_async_commit() { own().chunks.commit(); }
  void copy_async_wait(int pending);
  /// The lane's copies then land with the barrier's phase.
  void copy_async_arrive(Shared barrier);

  void send(Shared to, int rank, const void* value, Shared barrier);

  void tensor_load(Shared to, const detail::TensorMap& map, detail::TensorPoint corner,
                   Shared barrier, u32 ranks);
  /// As a load that brings NaN, and counts no bytes.
  void tensor_skip(Shared to, u32 bytes, Shared barrier);
  void tensor_store(const detail::TensorMap& map, detail::TensorPoint corner, Shared from);
  void tensor_store_commit() { own().stores.commit(); }
  void tensor_store_wait(int pending);

  /// Faults if a TMA store may still read the workgroup's shared memory.
  void require_stored(int workgroup) const;

 private:
  struct Chunk {
    Ticket ticket;
    Bytes to;
    const std::byte* from;  // null for zeros
  };
  struct Store {
    Ticket ticket;
    Event issue;
    Box box;
    Bytes from;
  };
  struct Queues {
    CommitQueue<Chunk> chunks;
    CommitQueue<Store> stores;
  };

  Queues& own() { return queues_[lanes_.running().index]; }
  void start_copy(Shared to, Global from, u32 bytes, bool valid);
  /// Checks and reports the box's side in global memory.
  Box open_box(const detail::TensorMap& map, detail::TensorPoint corner, Ticket ticket, Use use);
  void land(const Chunk& chunk);
  void land(const Box& box, Bytes to);
  void write_out(const Box& box, Bytes from);

  Lanes& lanes_;
  AddressSpaces& memory_;
  Mbarriers& mbarriers_;
  detail::Target target_;
  std::vector<Queues> queues_;  // for each lane
};

}  // namespace gemmloom::emulator
