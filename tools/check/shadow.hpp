// For each byte of memory, the accesses that a later one must be ordered after.
#pragma once

#include <boost/container/small_vector.hpp>
#include <unordered_map>

#include "check/checker.hpp"
#include "check/order.hpp"

namespace gemmloom::check {

constexpr std::size_t many_reads = 64;

inline bool is_copy(Operation operation) {
  return operation == Operation::copy_async || operation == Operation::copy_to_lanes ||
         operation == Operation::tensor_load || operation == Operation::send;
}

inline bool uses_async_proxy(Operation operation) {
  return operation == Operation::tensor_load || operation == Operation::tensor_store ||
         operation == Operation::group_multiply;
}

class Shadow {
 public:
  Shadow(const Order& order, Findings& findings, int shared_bytes)
      : order_(order), findings_(findings), shared_bytes_(shared_bytes) {}

  void read(Ticket ticket, Bytes bytes) {
    for_each_cell(bytes, [&](Cell& cell, Mask mask) {
      Mask unwritten = mask;
      for (const Access& write : cell.writes) {
        if ((write.bytes & mask) != 0) require_after_write(write.ticket, ticket, false, bytes);
        unwritten &= ~write.bytes;
      }
      if (unwritten != 0 && bytes.workgroup != Bytes::global) {
        findings_.add(Hazard::unwritten_read,
                      "shared memory is read before anything has written it",
                      {order_.event(ticket)});
      }
      if (!cell.reads.empty() && cell.reads.back().ticket == ticket) {
        cell.reads.back().bytes |= mask;
        return;
      }
      // A write that must follow this read then follows those before it too.
      if (cell.reads.size() >= many_reads && cell.reads.size() == cell.reads.capacity()) {
        std::erase_if(cell.reads, [&](const Access& read) {
          return (read.bytes & ~mask) == 0 && order_.precedes(read.ticket, ticket);
        });
        cell.reads.reserve(2 * cell.reads.size());
      }
      cell.reads.push_back({ticket, mask});
    });
  }

  void write(Ticket ticket, Bytes bytes) {
    for_each_cell(bytes, [&](Cell& cell, Mask mask) {
      const auto supersede = [&](auto& accesses, const auto& require_after) {
        for (Access& access : accesses) {
          if ((access.bytes & mask) != 0) require_after(access.ticket);
          access.bytes &= ~mask;
        }
        const auto is_gone = [](const Access& access) { return access.bytes == 0; };
        accesses.erase(std::remove_if(accesses.begin(), accesses.end(), is_gone), accesses.end());
      };
      supersede(cell.writes,
                [&](Ticket write) { require_after_write(write, ticket, true, bytes); });
      supersede(cell.reads, [&](Ticket read) { require_after_read(read, ticket, bytes); });
      cell.writes.push_back({ticket, mask});
    });
  }

  /// The workgroup's shared memory is gone.
  void forget(int workgroup) { shared_.erase(workgroup); }

 private:
  using Mask = detail::u16;  // a bit for each byte of a cell
  static constexpr u32 cell_bytes = 16;
  static constexpr u32 page_cells = 256;

  struct Access {
    Ticket ticket;
    Mask bytes;
  };
  /// Each byte's last write, and the reads since.
  struct Cell {  // NOLINT(bugprone-exception-escape): moving a small_vector allocates nothing
    boost::container::small_vector<Access, 1> writes;
    std::vector<Access> reads;
  };

  Cell& cell_at(int workgroup, u64 index) {
    const bool global = workgroup == Bytes::global;
    std::vector<Cell>& cells = global ? global_[index / page_cells] : shared_[workgroup];
    if (cells.empty()) cells.resize(global ? page_cells : ceil_div(shared_bytes_, cell_bytes));
    return cells[global ? index % page_cells : index];
  }

  template <class Visit>
  void for_each_cell(Bytes bytes, Visit&& visit) {
    const u64 end = bytes.first + bytes.count;
    for (u64 at = bytes.first; at < end;) {
      const u64 cell = at / cell_bytes;
      const u64 next = std::min(end, (cell + 1) * cell_bytes);
      const auto mask = static_cast<Mask>(((1U << (next - at)) - 1) << at % cell_bytes);
      visit(cell_at(bytes.workgroup, cell), mask);
      at = next;
    }
  }

  void require_after_write(Ticket write, Ticket later, bool later_writes, Bytes bytes) {
    const Event& writer = order_.event(write);
    const Event& other = order_.event(later);
    if (writer.operation == Operation::mbarrier_init) {
      findings_.add(Hazard::race, "a live mbarrier's memory is used for data", {other, writer});
    } else if (!order_.precedes(write, later)) {
      if (later_writes || !is_copy(writer.operation)) return report_race(write, later, bytes);
      findings_.add(Hazard::copy_not_awaited,
                    "shared memory is read, and nothing shows that the copy into it has ended",
                    {other, writer});
    } else if (uses_async_proxy(other.operation) && !uses_async_proxy(writer.operation) &&
               !order_.precedes_with_fence(write, later)) {
      findings_.add(Hazard::missing_proxy_fence,
                    "TMA or wgmma uses memory that a lane wrote, with no proxy fence between",
                    {other, writer});
    }
  }

  void require_after_read(Ticket read, Ticket write, Bytes bytes) {
    if (order_.precedes(read, write)) return;
    const Event& reader = order_.event(read);
    const Event& writer = order_.event(write);
    if (!is_copy(writer.operation) && !uses_async_proxy(reader.operation)) {
      return report_race(read, write, bytes);
    }
    findings_.add(Hazard::refill_while_read, "a buffer is filled while it may still be read",
                  {writer, reader});
  }

  void report_race(Ticket earlier, Ticket later, Bytes bytes) {
    findings_.add(Hazard::race,
                  bytes.workgroup == Bytes::global
                      ? "nothing orders these accesses to the same global memory"
                      : "nothing orders these accesses to the same shared memory",
                  {order_.event(later), order_.event(earlier)});
  }

  const Order& order_;
  Findings& findings_;
  u32 shared_bytes_;
  std::map<int, std::vector<Cell>> shared_;            // by workgroup
  std::unordered_map<u64, std::vector<Cell>> global_;  // by page
};

}  // namespace gemmloom::check
