#include "backend/emulator/matrix_units.hpp"

#include "backend/emulator/amd_layouts.hpp"
#include "backend/emulator/elements.hpp"

namespace gemmloom::emulator {
namespace {

bool same(const WaveMultiply& a, const WaveMultiply& b) {
  return a.target == b.target && a.input == b.input && a.rows == b.rows && a.k == b.k &&
         a.b_input == b.b_input;
}

struct Operands {
  WaveMultiply instruction;
  void* d;
  const void* a;
  const void* b;

  bool operator!=(const Operands& other) const { return !same(instruction, other.instruction); }
};

template <std::size_t Index>
[[gnu::flatten]] void multiply_operands(std::span<const Lane> wave) {
  constexpr WaveMultiply instruction = amd_instructions[Index];
  constexpr int rows = instruction.rows;
  using Value = detail::Sum<instruction.input>;
  Value a[rows][instruction.k];
  Value b[instruction.k][rows];
  Value sums[rows][rows];
  for (int k = 0; k < instruction.k; ++k) {
    for (int row = 0; row < rows; ++row) {
      const Seat seat = input_seat(instruction, Side::a, row, k);
      const auto& given = wave[seat.lane].given<Operands>();
      a[row][k] = element<instruction.input>(given.a, seat.slot);
      b[k][row] = element<instruction.input>(given.b, seat.slot);
    }
  }
  multiply_into(sums, a, b);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < rows; ++column) {
      const Seat seat = sum_seat(instruction, row, column);
      static_cast<Value*>(wave[seat.lane].given<Operands>().d)[seat.slot] += sums[row][column];
    }
  }
}

/// One side's codes as values, a row to a line, for `Depth` of K from `first_k` on.
template <int Rows, int Depth>
void unpack_codes(std::span<const Lane> wave, Side side, int first_k,
                  float (&values)[Rows][Depth]) {
  constexpr int run = 8;  // no lane holds fewer neighbours
  const WaveMultiply& instruction = wave[0].given<Operands>().instruction;
  const Type type = input_of(instruction, side);
  const CodeValues& table = code_values(type);
  for (int k = 0; k < Depth; k += run) {
    for (int row = 0; row < Rows; ++row) {
      const Seat seat = input_seat(instruction, side, row, first_k + k);
      const auto& given = wave[seat.lane].given<Operands>();
      const void* codes = side == Side::a ? given.a : given.b;
      for (int i = 0; i < run; ++i) values[row][k + i] = table[code_at(type, codes, seat.slot + i)];
    }
  }
}

/// Adds the products of one block of K to `totals`. They are doubles because a scale, or the
/// product of two, may lie outside a float's range while the result does not.
template <int Rows, int Depth>
void add_block(std::span<const Lane> wave, int block, double (&totals)[Rows][Rows]) {
  float a[Rows][Depth], b_rows[Rows][Depth], b[Depth][Rows], sums[Rows][Rows];
  unpack_codes(wave, Side::a, block * Depth, a);
  unpack_codes(wave, Side::b, block * Depth, b_rows);
  const WaveMultiply& instruction = wave[0].given<Operands>().instruction;
  double a_scales[Rows], b_scales[Rows];
  for (int row = 0; row < Rows; ++row) {
    for (int k = 0; k < Depth; ++k) b[k][row] = b_rows[row][k];
    const WaveMultiply& given =
        wave[scale_lane(instruction, row, block)].given<Operands>().instruction;
    a_scales[row] = is_scaled(instruction) ? scale_value(given.a_scale) : 1;
    b_scales[row] = is_scaled(instruction) ? scale_value(given.b_scale) : 1;
  }
  multiply_into(sums, a, b);
  for (int row = 0; row < Rows; ++row) {
    for (int column = 0; column < Rows; ++column) {
      totals[row][column] += sums[row][column] * a_scales[row] * b_scales[column];
    }
  }
}

template <int Rows, int K>
void multiply_codes(std::span<const Lane> wave) {
  constexpr int depth = std::min(K, scale_block);
  constexpr WaveMultiply shape{Target::gfx950, Type::int8, Rows, K};
  const bool integers = wave[0].given<Operands>().instruction.input == Type::int8;
  double totals[Rows][Rows] = {};
  for (int block = 0; block < K / depth; ++block) add_block<Rows, depth>(wave, block, totals);
  for (int row = 0; row < Rows; ++row) {
    for (int column = 0; column < Rows; ++column) {
      const Seat seat = sum_seat(shape, row, column);
      float& sum = static_cast<float*>(wave[seat.lane].given<Operands>().d)[seat.slot];
      const double total = totals[row][column];
      sum =
          integers ? add_to_int32(sum, static_cast<float>(total)) : static_cast<float>(sum + total);
    }
  }
}

template <std::size_t Index>
constexpr auto multiplier_of() {
  constexpr WaveMultiply instruction = amd_instructions[Index];
  if constexpr (detail::is_code(instruction.input)) {
    return &multiply_codes<instruction.rows, instruction.k>;
  } else {
    return &multiply_operands<Index>;
  }
}
template <std::size_t... Index>
constexpr auto multipliers_of(std::index_sequence<Index...> /*indices*/) {
  return std::array{multiplier_of<Index>()...};
}
constexpr auto multipliers = multipliers_of(std::make_index_sequence<amd_instructions.size()>());

void require_equal_copies(const Lanes& lanes, std::span<const Lane> wave,
                          const WaveMultiply& instruction) {
  const std::size_t bytes = instruction.k * input_bits(instruction) / 8;
  for (int lane = instruction.rows; lane < input_copies(instruction) * instruction.rows; ++lane) {
    const auto& copy = wave[lane].given<Operands>();
    const auto& first = wave[lane % instruction.rows].given<Operands>();
    const bool same_a = std::memcmp(copy.a, first.a, bytes) == 0;
    if (same_a && std::memcmp(copy.b, first.b, bytes) == 0) continue;
    lanes.fail(Hazard::invalid_operation, "on {}, lanes {} and {} must hold the same bits of {}",
               detail::name_of(instruction.target), lane % instruction.rows, lane,
               same_a ? 'B' : 'A');
  }
}

}  // namespace

void AmdMatrixUnit::multiply(const WaveMultiply& instruction, void* d, const void* a,
                             const void* b) {
  if (instruction.target != target_) {
    lanes_.fail(Hazard::invalid_operation, "the instruction is {}'s, and the chip is a {}",
                detail::name_of(instruction.target), detail::name_of(target_));
  }
  const Operands operands{instruction, d, a, b};
  lanes_.together(lanes_.wave(), &operands, [&](std::span<Lane> wave) {
    lanes_.require_whole(lanes_.wave(), detail::wave_size(target_));
    lanes_.require_same(wave, operands, "lanes of one wave name different instructions");
    const auto* known = std::ranges::find_if(
        amd_instructions, [&](const WaveMultiply& other) { return same(other, instruction); });
    if (known == amd_instructions.end()) {
      lanes_.fail(Hazard::invalid_operation, "{0} has no {1}x{1}x{2} instruction for this type",
                  detail::name_of(target_), instruction.rows, instruction.k);
    }
    require_equal_copies(lanes_, wave, instruction);
    if (arithmetic_) multipliers[known - amd_instructions.begin()](wave);
  });
}

}  // namespace gemmloom::emulator
