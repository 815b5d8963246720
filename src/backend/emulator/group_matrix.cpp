#include "backend/emulator/matrix_units.hpp"

#include "backend/emulator/elements.hpp"

namespace gemmloom::emulator {
namespace {

using detail::hooks::GroupMultiply;

constexpr int group_rows = 64;
constexpr int widest_n = 256;
/// Operands are made of cores of 8 lines of one chunk. Eight rows of one step are two cores.
constexpr int core_lines = 8;
constexpr int chunks_per_block = core_lines * step_bytes / chunk_bytes;

struct Issue {
  float* d;
  const GroupMultiply& instruction;
};

auto fields(const GroupMultiply& m) {
  return std::tie(m.input, m.n, m.a_descriptor, m.b_descriptor, m.a_transposed, m.b_transposed,
                  m.accumulate, m.b_input);
}

/// Calls `put(row, k, value)` for the 8 rows that `chunks` hold.
template <Type Input, class Put>
void unpack_block(const std::byte* shared, const u32* chunks, bool transposed, Put&& put) {
  constexpr int per_chunk = chunk_bytes / detail::bytes_of(Input);
  for (int chunk = 0; chunk < chunks_per_block; ++chunk) {
    for (int i = 0; i < per_chunk; ++i) {
      const float value = element<Input>(shared + chunks[chunk], i);
      transposed ? put(i, chunk, value)
                 : put(chunk % core_lines, chunk / core_lines * per_chunk + i, value);
    }
  }
}

}  // namespace

GroupMatrixUnit::GroupMatrixUnit(Lanes& lanes, AddressSpaces& memory, bool arithmetic)
    : lanes_(lanes),
      memory_(memory),
      arithmetic_(arithmetic),
      groups_(lanes.all().back().group + 1),
      touches_(lanes.all().size()) {}

GroupMatrixUnit::Registers GroupMatrixUnit::Multiply::registers(int thread) const {
  const float* first = d[thread % group_lanes];
  return {reinterpret_cast<u64>(first), reinterpret_cast<u64>(first + instruction.n / 2)};
}

GroupMatrixUnit::Registers GroupMatrixUnit::held_at(const u32* first) {
  if (first == nullptr) return {};
  return {reinterpret_cast<u64>(first), reinterpret_cast<u64>(first + 4)};
}

GroupMatrixUnit::Registers GroupMatrixUnit::Multiply::held(int thread) const {
  return held_at(held_a[thread % group_lanes]);
}

template <class Work>
void GroupMatrixUnit::as_group(const void* arguments, Work&& work) {
  lanes_.together(lanes_.group(), arguments, [&](std::span<Lane> lanes) {
    lanes_.require_whole(lanes_.group(), group_lanes);
    work(lanes);
  });
}

void GroupMatrixUnit::fence() {
  touches_[lanes_.running().index].clear();
  as_group(nullptr, [&](std::span<Lane> /*lanes*/) { group().fenced = true; });
}

void GroupMatrixUnit::commit() {
  as_group(nullptr, [&](std::span<Lane> /*lanes*/) { group().multiplies.commit(); });
}

void GroupMatrixUnit::touch_registers(const void* first, int bytes) {
  const Lane& lane = lanes_.running();
  const Registers touched{reinterpret_cast<u64>(first), reinterpret_cast<u64>(first) + bytes};
  for (const auto& [multiply, batch] : group().multiplies.in_flight()) {
    if (multiply.registers(lane.event.thread).overlaps(touched)) {
      lanes_.throw_fault(Hazard::pending_registers,
                         "accumulators are touched while a wgmma on them is pending",
                         {multiply.issue});
    }
    if (multiply.held(lane.event.thread).overlaps(touched)) {
      lanes_.throw_fault(Hazard::pending_registers,
                         "registers of A are touched while a wgmma that reads them is pending",
                         {multiply.issue});
    }
  }
  for (Touch& touch : touches_[lane.index]) {
    Registers& known = touch.registers;
    if (known.begin <= touched.end && touched.begin <= known.end) {
      touch = {{std::min(known.begin, touched.begin), std::max(known.end, touched.end)},
               lane.event};
      return;
    }
  }
  touches_[lane.index].push_back({touched, lane.event});
}

void GroupMatrixUnit::require_usable(Registers sums, Registers held, int n) {
  const Lane& lane = lanes_.running();
  if (!group().fenced) {
    lanes_.fail(Hazard::pending_registers, "no group_fence comes before the first wgmma");
  }
  for (const Touch& touch : touches_[lane.index]) {
    if (touch.registers.overlaps(sums)) {
      lanes_.throw_fault(Hazard::pending_registers,
                         "no group_fence lies between a use of the accumulators and a wgmma",
                         {touch.event});
    }
    if (touch.registers.overlaps(held)) {
      lanes_.throw_fault(Hazard::pending_registers,
                         "no group_fence lies between a use of A's registers and a wgmma",
                         {touch.event});
    }
  }
  for (const auto& [multiply, batch] : group().multiplies.in_flight()) {
    const Registers pending = multiply.registers(lane.event.thread);
    if (pending.overlaps(held) || multiply.held(lane.event.thread).overlaps(sums)) {
      lanes_.throw_fault(
          Hazard::pending_registers,
          "the same registers are A of one wgmma and accumulators of another, and one is pending",
          {multiply.issue});
    }
    if (pending.overlaps(sums) && (pending.begin != sums.begin || multiply.instruction.n != n)) {
      lanes_.throw_fault(Hazard::pending_registers,
                         "a wgmma of another shape is pending on these accumulators",
                         {multiply.issue});
    }
  }
}

GroupMatrixUnit::Operand GroupMatrixUnit::decode(u64 descriptor, int rows, bool transposed) const {
  if ((descriptor & ~u64{0xc000'3fff'3fff'3fff}) != 0) {
    lanes_.fail(Hazard::invalid_operation,
                "descriptor {:#018x} sets reserved bits, or a base offset, which is not emulated",
                descriptor);
  }
  const auto field = [&](int bit) { return static_cast<u32>(descriptor >> bit & 0x3fff) << 4; };
  const u32 start = field(0);
  const u32 leading = field(16);
  const u32 stride = field(32);
  const u32 width = std::array<u32, 4>{16, 128, 64, 32}[descriptor >> 62];
  if (swizzle(start, width) != start) {
    lanes_.fail(Hazard::misaligned,
                "descriptor {:#018x} does not start in the first line of its swizzle's {} bytes",
                descriptor, core_lines * width);
  }

  // Where the core for rows 8 `block` onwards, and for one `half` of the step, starts.
  const auto core = [&](u32 block, u32 half) {
    if (width == chunk_bytes) return block * stride + half * leading;
    if (!transposed) return block * stride + half * chunk_bytes;
    const u32 across = block * chunk_bytes;
    return across / width * leading + across % width + half * stride;
  };
  Operand operand{{}, transposed};
  operand.chunks.reserve(rows * step_bytes / chunk_bytes);
  const u32 window = memory_.base().address - AddressSpaces::reserved_bytes;
  for (int block = 0; block < rows / core_lines; ++block) {
    for (int chunk = 0; chunk < chunks_per_block; ++chunk) {
      const u32 address = start + core(block, chunk / core_lines) + chunk % core_lines * width;
      operand.chunks.push_back(
          memory_.locate(Shared{window + swizzle(address, width)}, chunk_bytes, chunk_bytes).first);
    }
  }
  return operand;
}

void GroupMatrixUnit::require_valid(const GroupMultiply& instruction) const {
  const int n = instruction.n;
  const Type input = instruction.input;
  if (n < 8 || n > widest_n || n % 8 != 0) {
    lanes_.fail(Hazard::invalid_operation, "wgmma's n is a multiple of 8 up to 256, not {}", n);
  }
  if (input == Type::int8 && n > 24 && n % 16 != 0) {
    lanes_.fail(Hazard::invalid_operation,
                "for int8, wgmma's n is 8, 24 or a multiple of 16, not {}", n);
  }
  if (!nvidia_takes(input, instruction.b_input) || input == Type::f64) {
    lanes_.fail(Hazard::invalid_operation,
                "wgmma takes bf16, f16, tf32, int8, or a mix of e4m3 and e5m2");
  }
  if (detail::bytes_of(input) != 2 && (instruction.a_transposed || instruction.b_transposed)) {
    lanes_.fail(Hazard::invalid_operation, "wgmma takes only bf16 and f16 that are not K-major");
  }
  if (instruction.held_a != nullptr && instruction.a_transposed) {
    lanes_.fail(Hazard::invalid_operation, "wgmma cannot transpose an A that is in registers");
  }
}

void GroupMatrixUnit::multiply(float* d, const GroupMultiply& instruction) {
  const int n = instruction.n;
  const bool held = instruction.held_a != nullptr;
  require_valid(instruction);
  require_usable({reinterpret_cast<u64>(d), reinterpret_cast<u64>(d + n / 2)},
                 held_at(instruction.held_a), n);

  const Issue issue{d, instruction};
  as_group(&issue, [&](std::span<Lane> lanes) {
    Multiply multiply{
        lanes_.running().event,
        instruction,
        held ? Operand{} : decode(instruction.a_descriptor, group_rows, instruction.a_transposed),
        decode(instruction.b_descriptor, n, instruction.b_transposed),
        {},
        {},
        {}};
    for (int lane = 0; lane < group_lanes; ++lane) {
      const auto& given = lanes[lane].given<Issue>();
      if (fields(given.instruction) != fields(instruction) ||
          (given.instruction.held_a != nullptr) != held) {
        lanes_.throw_fault(Hazard::divergent_barrier,
                           "lanes of one warpgroup give a wgmma different operands",
                           {lanes[lane].event});
      }
      multiply.d[lane] = given.d;
      multiply.held_a[lane] = given.instruction.held_a;
    }
    if (memory_.observer() != nullptr) report_reads(multiply, lanes);
    group().multiplies.issue(std::move(multiply));
  });
}

void GroupMatrixUnit::report_reads(Multiply& multiply, std::span<const Lane> lanes) {
  // Each wave reads its own rows of A and all of B, and its wait covers only that.
  const std::size_t share = multiply.a.chunks.size() / waves_per_group;
  for (int wave = 0; wave < waves_per_group; ++wave) {
    const Ticket ticket = memory_.begin(lanes[wave * group_lanes / waves_per_group].event);
    multiply.tickets[wave] = ticket;
    for (const std::span<u32> chunks : {std::span(multiply.a.chunks).subspan(wave * share, share),
                                        std::span(multiply.b.chunks)}) {
      for (const u32 chunk : chunks) {
        memory_.report(ticket, {multiply.issue.workgroup, chunk, chunk_bytes}, Use::read);
      }
    }
  }
}

template <Type Input, Type BInput>
void GroupMatrixUnit::execute(const Multiply& multiply) {
  using Product = BlockProduct<Input>;
  const std::byte* shared = memory_.data({multiply.issue.workgroup, 0});
  typename Product::A a[waves_per_group];
  for (int lane = 0; multiply.a.chunks.empty() && lane < group_lanes; ++lane) {
    unpack_held_a<Input>(
        multiply.held_a[lane], lane % Product::lanes,
        [&](int row, int k, float value) { a[lane / Product::lanes][row][k] = value; });
  }
  for (std::size_t block = 0; block < multiply.a.chunks.size() / chunks_per_block; ++block) {
    unpack_block<Input>(shared, &multiply.a.chunks[block * chunks_per_block], multiply.a.transposed,
                        [&](int row, int k, float value) {
                          a[block / 2][block % 2 * core_lines + row][k] = value;
                        });
  }
  for (std::size_t block = 0; block < multiply.b.chunks.size() / chunks_per_block; ++block) {
    typename Product::B b;
    unpack_block<BInput>(shared, &multiply.b.chunks[block * chunks_per_block],
                         multiply.b.transposed,
                         [&](int row, int k, float value) { b[k][row] = value; });
    for (int wave = 0; wave < waves_per_group; ++wave) {
      const Product product(a[wave], b);
      for (int lane = 0; lane < Product::lanes; ++lane) {
        product.deal(lane, multiply.d[wave * Product::lanes + lane] + 4 * block,
                     multiply.instruction.accumulate);
      }
    }
  }
}

void GroupMatrixUnit::wait(int pending) {
  as_group(nullptr, [&](std::span<Lane> lanes) {
    group().multiplies.wait(pending, [&](const Multiply& multiply) {
      for (const Ticket ticket : multiply.tickets) memory_.retire(ticket);
      if (!arithmetic_) return;
      with_nvidia_inputs(multiply.instruction.input, multiply.instruction.b_input,
                         [&]<Type A, Type B>() {
                           if constexpr (A != Type::f64) execute<A, B>(multiply);
                         });
    });
    Observer* observer = memory_.observer();
    for (int lane = 0; observer != nullptr && lane < group_lanes;
         lane += group_lanes / waves_per_group) {
      observer->converge(lanes[lane].event.workgroup, lanes[lane].event.thread);
    }
  });
}

void GroupMatrixUnit::require_idle() const {
  const auto& multiplies = groups_[lanes_.running().group].multiplies.in_flight();
  if (multiplies.empty()) return;
  lanes_.throw_fault(Hazard::early_exit, "a lane exits while a wgmma is pending",
                     {multiplies.front().item.issue});
}

}  // namespace gemmloom::emulator
