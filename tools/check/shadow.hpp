// For each byte of memory, the accesses that a later one must be ordered after.
#pragma once

#include <boost/container/small_vector.hpp>
#include <map>
#include <unordered_map>
#include <vector>

#include "check/findings.hpp"
#include "check/order.hpp"

namespace gemmloom::check {

class Shadow {
 public:
  Shadow(const Order& order, Findings& findings, int shared_bytes)
      : order_(order), findings_(findings), shared_bytes_(shared_bytes) {}

  void read(Ticket ticket, Bytes bytes);
  void write(Ticket ticket, Bytes bytes);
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

  Cell& cell_at(int workgroup, detail::u64 index);
  template <class Visit>
  void for_each_cell(Bytes bytes, Visit&& visit);
  void require_after_write(Ticket write, Ticket later, bool later_writes, Bytes bytes);
  void require_after_read(Ticket read, Ticket write, Bytes bytes);
  void report_race(Ticket earlier, Ticket later, Bytes bytes);

  const Order& order_;
  Findings& findings_;
  u32 shared_bytes_;
  std::map<int, std::vector<Cell>> shared_;                    // by workgroup
  std::unordered_map<detail::u64, std::vector<Cell>> global_;  // by page
};

}  // namespace gemmloom::check
