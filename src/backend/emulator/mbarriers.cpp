#include "backend/emulator/mbarriers.hpp"

namespace gemmloom::emulator {
namespace {

constexpr u32 mbarrier_bytes = 8;
constexpr int largest_count = (1 << 20) - 1;

}  // namespace

Bytes Mbarriers::locate(Shared barrier) const {
  return memory_.locate(barrier, mbarrier_bytes, mbarrier_bytes);
}

Mbarriers::Mbarrier& Mbarriers::find(Shared barrier, int rank) {
  const Bytes place = memory_.in_peer(locate(barrier), rank);
  const auto found = barriers_.find({place.workgroup, place.first});
  if (found == barriers_.end()) {
    lanes_.fail(Hazard::unwritten_read, "workgroup {} has initialised no mbarrier at offset {}",
                place.workgroup, place.first);
  }
  return found->second;
}

void Mbarriers::init(Shared barrier, int arrivals) {
  const Bytes place = locate(barrier);
  if (arrivals < 1 || arrivals > largest_count) {
    lanes_.fail(Hazard::invalid_operation, "an mbarrier counts 1 to {} arrivals, not {}",
                largest_count, arrivals);
  }
  if (!barriers_
           .emplace(std::pair{place.workgroup, place.first}, Mbarrier{place, arrivals, arrivals})
           .second) {
    lanes_.fail(Hazard::invalid_operation, "the mbarrier at offset {} is initialised twice",
                place.first);
  }
  if (Observer* observer = memory_.observer()) {
    observer->init_mbarrier(observer->begin(lanes_.running().event), place);
  }
}

void Mbarriers::arrive(Shared barrier, int rank, int expected_bytes) {
  Mbarrier& target = find(barrier, rank);
  const Event& event = lanes_.running().event;
  if (target.missing_arrivals == 0) throw Fault(wrong_bytes(target, event));
  if (expected_bytes < 0 || target.expected_bytes + expected_bytes > largest_count) {
    lanes_.fail(Hazard::byte_count, "an mbarrier's phase can expect 0 to {} bytes, not {}",
                largest_count, target.expected_bytes + expected_bytes);
  }
  if (expected_bytes > 0 || target.expected_bytes == 0) target.last_arrival = event;
  target.expected_bytes += expected_bytes;
  --target.missing_arrivals;
  signal(target, memory_.begin(event));
}

void Mbarriers::count_copy(Shared barrier, int rank, Ticket ticket, u32 bytes,
                           std::function<void()> land) {
  Mbarrier& target = find(barrier, rank);
  target.copies.push_back({lanes_.running().event, target.phase, std::move(land)});
  target.copied_bytes += bytes;
  signal(target, ticket);
}

void Mbarriers::signal(Mbarrier& barrier, Ticket ticket) {
  Observer* observer = memory_.observer();
  if (observer != nullptr) observer->signal(ticket, barrier.place);
  if (barrier.missing_arrivals > 0 || barrier.copied_bytes != barrier.expected_bytes) return;

  ++barrier.phase;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.expected_bytes = barrier.copied_bytes = 0;
  if (observer != nullptr) observer->end_phase(barrier.place);
  for (Lane* lane : barrier.waiting) {
    pass(barrier, *lane);
    lanes_.wake(*lane);
  }
  barrier.waiting.clear();
}

void Mbarriers::wait(Shared barrier, u32 parity) {
  if (parity > 1) lanes_.fail(Hazard::invalid_operation, "a parity is 0 or 1, not {}", parity);
  Lane& lane = lanes_.running();
  Mbarrier& target = find(barrier, lane.rank);
  if (target.phase % 2 != parity) return pass(target, lane);
  target.waiting.push_back(&lane);
  lanes_.block();
}

void Mbarriers::pass(Mbarrier& barrier, const Lane& lane) {
  auto copy = barrier.copies.begin();
  for (; copy != barrier.copies.end() && copy->phase < barrier.phase; ++copy) copy->land();
  barrier.copies.erase(barrier.copies.begin(), copy);
  if (Observer* observer = memory_.observer()) {
    observer->pass(observer->begin(lane.event), barrier.place);
  }
}

void Mbarriers::require_landed(int workgroup) const {
  for (const auto& [key, barrier] : barriers_) {
    if (key.first != workgroup || barrier.copies.empty()) continue;
    lanes_.throw_fault(
        Hazard::early_exit,
        fmt::format("workgroup {} exits without having waited for a copy into its shared memory",
                    workgroup),
        {barrier.copies.front().issue});
  }
}

std::optional<Finding> Mbarriers::miscounted() const {
  for (const auto& [key, barrier] : barriers_) {
    if (barrier.missing_arrivals == 0 && !barrier.waiting.empty()) {
      return wrong_bytes(barrier, barrier.waiting.front()->event);
    }
  }
  return std::nullopt;
}

Finding Mbarriers::wrong_bytes(const Mbarrier& barrier, const Event& witness) {
  std::vector<Event> events{barrier.last_arrival, witness};
  if (barrier.copied_bytes > 0) events.push_back(barrier.copies.back().issue);
  return make_finding(
      Hazard::byte_count,
      fmt::format("phase {} of the mbarrier at offset {} of workgroup {} has all its arrivals and "
                  "expects {} bytes, but its copies bring {}",
                  barrier.phase, barrier.place.first, barrier.place.workgroup,
                  barrier.expected_bytes, barrier.copied_bytes),
      events);
}

}  // namespace gemmloom::emulator
