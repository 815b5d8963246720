#include "backend/emulator/matrix_units.hpp"

#include "backend/emulator/elements.hpp"

namespace gemmloom::emulator {
namespace {

constexpr int matrix_lanes = 32;
constexpr int matrix_rows = 8;

struct Move {
  u32* registers;
  Bytes row;
};

struct Fragments {
  void* d;
  const void* a;
  const void* b;
};

template <Type Input, Type BInput>
void multiply_fragments(std::span<const Lane> wave) {
  using Product = BlockProduct<Input>;
  constexpr int run = detail::greater(4 / detail::bytes_of(Input), 1);
  constexpr int runs = Product::depth / (4 * run);
  typename Product::A a;
  typename Product::B b;
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    const auto& given = wave[lane].given<Fragments>();
    unpack_held_a<Input>(given.a, lane, [&](int row, int k, auto value) { a[row][k] = value; });
    for (int r = 0; r < runs; ++r) {
      for (int i = 0; i < run; ++i) {
        b[(4 * r + lane % 4) * run + i][lane / 4] = element<BInput>(given.b, r * run + i);
      }
    }
  }
  const Product product(a, b);
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    product.deal(lane, static_cast<typename Product::Value*>(wave[lane].given<Fragments>().d),
                 true);
  }
}

}  // namespace

void WaveMatrixUnit::move(Use use, u32* registers, int count, Shared row, bool transposed) {
  if (count != 1 && count != 2 && count != 4) {
    lanes_.fail(Hazard::invalid_operation, "1, 2 or 4 matrices move at once, not {}", count);
  }
  Move arguments{registers, {}};
  if (lanes_.running().event.thread % matrix_lanes < count * matrix_rows) {
    arguments.row = memory_.locate(row, chunk_bytes, chunk_bytes);
  }
  lanes_.together(lanes_.wave(), &arguments, [&](std::span<Lane> wave) {
    lanes_.require_whole(lanes_.wave(), matrix_lanes);
    for (int source = 0; source < count * matrix_rows; ++source) {
      std::byte* line = memory_.access(wave[source], wave[source].given<Move>().row, use);
      const int matrix = source / matrix_rows;
      for (int column = 0; column < matrix_rows; ++column) {
        // Registers hold the matrix, or its transpose, in row order: two elements to a lane.
        const int place = transposed ? column * matrix_rows + source % matrix_rows
                                     : source % matrix_rows * matrix_rows + column;
        auto* held =
            reinterpret_cast<std::byte*>(wave[place / 2].given<Move>().registers + matrix) +
            sizeof(detail::u16) * (place % 2);
        std::byte* stored = line + sizeof(detail::u16) * column;
        use == Use::read ? std::memcpy(held, stored, 2) : std::memcpy(stored, held, 2);
      }
    }
  });
}

void WaveMatrixUnit::multiply(Type a_input, Type b_input, void* d, const void* a, const void* b) {
  if (!nvidia_takes(a_input, b_input) || (detail::is_fp8(a_input) && target_ == Target::sm_80)) {
    lanes_.fail(Hazard::invalid_operation, "{} has no mma.sync for these types",
                detail::name_of(target_));
  }
  const Fragments fragments{d, a, b};
  lanes_.together(lanes_.wave(), &fragments, [&](std::span<Lane> wave) {
    lanes_.require_whole(lanes_.wave(), matrix_lanes);
    if (!arithmetic_) return;
    with_nvidia_inputs(a_input, b_input, [&]<Type A, Type B>() { multiply_fragments<A, B>(wave); });
  });
}

}  // namespace gemmloom::emulator
