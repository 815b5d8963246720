// The order that mbarriers give, and the rules under which their phases are the same in every run.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "check/findings.hpp"
#include "check/order.hpp"

namespace gemmloom::check {

class Phases {
 public:
  Phases(Order& order, Findings& findings) : order_(order), findings_(findings) {}

  void init(Ticket ticket, Bytes place);
  void signal(Ticket ticket, Bytes place);
  void end_phase(Bytes place);
  void pass(Ticket ticket, Bytes place);
  /// The workgroup's last lane has exited, and its lanes together knew `known`.
  void exit(int workgroup, const Release& known);

 private:
  struct Barrier {
    Ticket init = 0;
    u32 agent = 0;  // its time is the number of phases that have ended
    u32 ended = 0;
    Release signalled{};
    SharedClock last_end{};
    Ticket last_signal = 0, last_of_ended_phase = 0;
    std::vector<Ticket> passes{};  // since the last phase ended
    std::vector<Ticket> remote_signals{};
  };

  Barrier& at(Bytes place) { return barriers_.at({place.workgroup, place.first}); }
  Barrier& use(Ticket ticket, Bytes place);
  [[nodiscard]] u32 phases_seen(Ticket ticket, const Barrier& barrier) const;

  Order& order_;
  Findings& findings_;
  std::map<std::pair<int, detail::u64>, Barrier> barriers_;  // by workgroup and offset
};

}  // namespace gemmloom::check
