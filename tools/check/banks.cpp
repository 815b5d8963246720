#include "check/banks.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace gemmloom::check {
namespace {

using detail::Target;
using detail::u32;
using emulator::Operation;

constexpr int word_bytes = 4;  // what a bank serves in a cycle
constexpr int write_banks = 32;
constexpr int most_phase_lanes = 32;

/// How the banks serve one kind of access.
struct Service {
  Target target;
  bool reads;
  int bytes;  // for each lane

  [[nodiscard]] int banks() const {
    return reads ? detail::bank_row_bytes(target) / word_bytes : write_banks;
  }

  /// Lanes are served together if this is equal for them.
  [[nodiscard]] int phase_of(int lane) const {
    if (!reads || bytes != detail::vector_bytes || !detail::is_cdna(target)) {
      return lane / std::min(most_phase_lanes, banks() * word_bytes / bytes);
    }
    // ds_read_b128 deals out the runs of four lanes, in the same way in each half of the wave.
    constexpr std::array gfx942{0, 1, 2, 3, 1, 0, 3, 2};
    constexpr std::array gfx950{0, 1, 1, 0, 1, 0, 0, 1};
    return (target == Target::gfx942 ? gfx942 : gfx950)[lane % 32 / 4] + lane / 32 * 4;
  }
};

/// Of the access in which each lane that has one uses its offset number `turn`.
BankCost cost_of(const Service& service, const std::vector<std::vector<u32>>& offsets,
                 std::size_t turn) {
  std::map<int, std::set<u32>> words;  // by phase; lanes that want one word share its cycle
  for (int lane = 0; lane < std::ssize(offsets); ++lane) {
    if (turn >= offsets[lane].size()) continue;
    for (int at = 0; at < service.bytes; at += word_bytes) {
      words[service.phase_of(lane)].insert((offsets[lane][turn] + at) / word_bytes);
    }
  }
  BankCost cost{.accesses = 1};
  for (const auto& [phase, wanted] : words) {
    std::vector<int> queued(service.banks());
    for (const u32 word : wanted) ++queued[word % queued.size()];
    const int ways = std::ranges::max(queued);
    cost += {.phases = 1, .conflicts = ways - 1, .ways = ways};
  }
  return cost;
}

}  // namespace

BankCost& BankCost::operator+=(const BankCost& other) {
  accesses += other.accesses;
  phases += other.phases;
  conflicts += other.conflicts;
  ways = std::max(ways, other.ways);
  return *this;
}

BankReport BankCounter::report() const {
  BankReport report;
  for (const auto& [source, cost] : costs_) {
    report.total += cost;
    if (cost.conflicts > 0) report.lines.push_back({source.first, source.second, cost});
  }
  std::ranges::stable_sort(report.lines, std::greater(), [](const BankReport::Line& line) {
    return std::pair(line.cost.ways, line.cost.conflicts);
  });
  return report;
}

void BankCounter::begin_launch(const emulator::Geometry& geometry,
                               std::span<const Region> /*regions*/) {
  geometry_ = geometry;
  waves_.clear();
}

void BankCounter::exit(int workgroup, int thread) {
  const int size = geometry_.wave_size();
  Wave& wave = wave_of(workgroup, thread);
  if (++wave.exits == std::min(size, geometry_.threads - thread / size * size)) settle(wave);
}

void BankCounter::release(std::span<const emulator::Event> waves, bool /*deserted*/) {
  for (const emulator::Event& wave : waves) settle(wave_of(wave.workgroup, wave.thread));
}

emulator::Ticket BankCounter::begin(const emulator::Event& event) {
  begun_ = event;
  return 0;
}

BankCounter::Wave& BankCounter::wave_of(int workgroup, int thread) {
  return waves_[{workgroup, thread / geometry_.wave_size()}];
}

void BankCounter::note(emulator::Bytes bytes) {
  if (bytes.workgroup == emulator::Bytes::global) return;
  auto& offsets = wave_of(begun_.workgroup, begun_.thread)
                      .offsets[{begun_.operation, begun_.site.file, begun_.site.line, bytes.count}];
  offsets.resize(geometry_.wave_size());
  offsets[begun_.thread % geometry_.wave_size()].push_back(bytes.first);
}

void BankCounter::settle(Wave& wave) {
  for (const auto& [source, offsets] : wave.offsets) {
    const auto [operation, file, line, bytes] = source;
    const Service service{geometry_.target, operation == Operation::load, bytes};
    std::size_t turns = 0;
    for (const std::vector<u32>& lane : offsets) turns = std::max(turns, lane.size());
    BankCost& cost = costs_[{{operation, std::string(file), line}, bytes}];
    for (std::size_t turn = 0; turn < turns; ++turn) cost += cost_of(service, offsets, turn);
  }
  wave.offsets.clear();
}

}  // namespace gemmloom::check
