// The order that mbarriers give, and the rules under which their phases are the same in every run.
#pragma once

#include "check/checker.hpp"
#include "check/order.hpp"

namespace gemmloom::check {

class Phases {
 public:
  Phases(Order& order, Findings& findings) : order_(order), findings_(findings) {}

  void init(Ticket ticket, Bytes place) {
    barriers_[{place.workgroup, place.first}] = {ticket, order_.new_agent()};
  }

  void signal(Ticket ticket, Bytes place) {
    Barrier& barrier = use(ticket, place);
    const Event& event = order_.event(ticket);
    if (phases_seen(ticket, barrier) < barrier.ended) {
      const Event& previous = order_.event(barrier.last_of_ended_phase);
      if (event.operation == Operation::mbarrier_arrive) {
        findings_.add(Hazard::mbarrier_phase,
                      "an arrival may count on the phase before its own, which nobody saw end",
                      {event, previous});
      } else {
        findings_.add(Hazard::byte_count,
                      "a copy's bytes may count on a phase that does not expect them",
                      {event, previous});
      }
    }
    order_.end_with(ticket, {barrier.agent, barrier.ended + 1});
    order_.release(event, barrier.signalled);
    barrier.last_signal = ticket;
    if (event.workgroup != place.workgroup) barrier.remote_signals.push_back(ticket);
  }

  void end_phase(Bytes place) {
    Barrier& barrier = at(place);
    for (const Ticket wait : barrier.passes) {
      if (order_.precedes(wait, barrier.signalled)) continue;
      findings_.add(Hazard::mbarrier_phase,
                    "the next phase may end before this wait looks, and leave it two phases behind",
                    {order_.event(wait), order_.event(barrier.last_signal)});
    }
    barrier.passes.clear();
    barrier.last_of_ended_phase = barrier.last_signal;
    barrier.signalled.raise({barrier.agent, ++barrier.ended});
    barrier.last_end = barrier.signalled.share();
  }

  void pass(Ticket ticket, Bytes place) {
    Barrier& barrier = use(ticket, place);
    if (phases_seen(ticket, barrier) + 1 < barrier.ended) {
      findings_.add(Hazard::mbarrier_phase,
                    "this wait may come a lap early, and pass on an older phase of the same parity",
                    {order_.event(ticket), order_.event(barrier.last_of_ended_phase)});
    }
    if (barrier.last_end) order_.acquire(order_.event(ticket), barrier.last_end);
    barrier.passes.push_back(ticket);
  }

  /// The workgroup's last lane has exited, and its lanes together knew `known`.
  void exit(int workgroup, const Release& known) {
    const auto first = barriers_.lower_bound({workgroup, 0});
    const auto last = barriers_.lower_bound({workgroup + 1, 0});
    for (auto entry = first; entry != last; ++entry) {
      for (const Ticket signal : entry->second.remote_signals) {
        if (order_.precedes(signal, known) || order_.precedes_cluster_sync(signal)) continue;
        findings_.add(
            Hazard::early_exit,
            "the workgroup that holds this mbarrier may exit before the signal reaches it",
            {order_.event(signal), order_.event(entry->second.init)});
      }
    }
    barriers_.erase(first, last);
  }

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
  Barrier& use(Ticket ticket, Bytes place) {
    Barrier& barrier = at(place);
    if (!order_.precedes(barrier.init, ticket) && !order_.precedes_cluster_sync(barrier.init)) {
      findings_.add(Hazard::race, "an mbarrier may be used before it is initialised",
                    {order_.event(ticket), order_.event(barrier.init)});
    }
    return barrier;
  }

  [[nodiscard]] u32 phases_seen(Ticket ticket, const Barrier& barrier) const {
    return order_.known_to(ticket).of(barrier.agent).time;
  }

  Order& order_;
  Findings& findings_;
  std::map<std::pair<int, u64>, Barrier> barriers_;  // by workgroup and offset
};

}  // namespace gemmloom::check
