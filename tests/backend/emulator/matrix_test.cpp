// Matrix instructions, against the layouts in the PTX manual's tables.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>

#include "backend/emulator/elements.hpp"
#include "backend/emulator/small_integers.hpp"
#include "backend/emulator/tensor_map.hpp"
#include "support/hand_kernel.hpp"

namespace gemmloom::test {
namespace {

using detail::Type;

TEST(Elements, HalvesWidenExactly) {
  const auto widen = [](u16 bits) { return emulator::element<Type::f16>(&bits, 0); };
  EXPECT_EQ(widen(0x0001), 0x1p-24F);
  EXPECT_EQ(widen(0x83ff), -1023 * 0x1p-24F);
  EXPECT_EQ(widen(0x0400), 0x1p-14F);
  EXPECT_EQ(widen(0x7bff), 65504);
  EXPECT_EQ(widen(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(widen(0x7c01)));
}

TEST(WaveMatrix, MovesMatricesPlainAndTransposed) {
  for (const bool transposed : {false, true}) {
    HandLaunch{}.run([&](const Hand& h) {
      // Lane l gives line l % 8 of matrix l / 8. Lines lie in reverse, with gaps.
      const Shared line = h.shared + (31 - h.thread) * 32;
      for (int i = 0; i < 8; ++i) h.store(line + 2 * i, static_cast<u16>(h.thread * 8 + i));
      std::array<u32, 4> held{};
      h->load_matrices(held.data(), 4, line, transposed, here());
      const u32 g = h.thread / 4;
      const u32 t = h.thread % 4;
      for (u32 matrix = 0; matrix < 4; ++matrix) {
        const u32 low = 64 * matrix + (transposed ? 2 * t * 8 + g : g * 8 + 2 * t);
        EXPECT_EQ(held[matrix], low | (low + (transposed ? 8 : 1)) << 16);
      }
      h->store_matrices(line + 16, held.data(), 2, transposed, here());
      for (int i = 0; i < 8; ++i) {
        EXPECT_EQ(h.load<u16>(line + 16 + 2 * i), h.thread < 16 ? h.thread * 8 + i : 0xffff);
      }
    });
  }
}

template <class Sum>
void expect_block(const Hand& h, const Sum* d, int depth, int first_row, int columns, Sum start) {
  const int lane = h.thread % 32;
  for (int i = 0; i < columns / 2; ++i) {
    const int row = first_row + lane / 4 + 8 * (i >> 1 & 1);
    const int column = 8 * (i >> 2) + 2 * (lane % 4) + (i & 1);
    EXPECT_EQ(d[i], start + product_at(row, column, depth)) << row << ", " << column;
  }
}

TEST(WaveMatrix, MultipliesEachType) {
  HandLaunch{}.run([](const Hand& h) {
    const int g = h.thread / 4;
    const int t = h.thread % 4;
    for (const Type type : {Type::bf16, Type::f16}) {
      const auto pair = [&](auto at, int row, int k) {
        return bits_of(type, at(row, k)) | bits_of(type, at(row, k + 1)) << 16;
      };
      const std::array a{pair(a_at, g, 2 * t), pair(a_at, g + 8, 2 * t), pair(a_at, g, 2 * t + 8),
                         pair(a_at, g + 8, 2 * t + 8)};
      const std::array b{pair(b_at, g, 2 * t), pair(b_at, g, 2 * t + 8)};
      std::array<float, 4> d{3, 3, 3, 3};
      h->multiply(type, type, d.data(), a.data(), b.data(), here());
      expect_block(h, d.data(), 16, 0, 8, 3.0F);
    }
    {
      const auto noisy = [](float value) { return std::bit_cast<u32>(value) | 0x1fff; };
      const std::array a{noisy(a_at(g, t)), noisy(a_at(g + 8, t)), noisy(a_at(g, t + 4)),
                         noisy(a_at(g + 8, t + 4))};
      const std::array b{noisy(b_at(g, t)), noisy(b_at(g, t + 4))};
      std::array<float, 4> d{};
      h->multiply(Type::tf32, Type::tf32, d.data(), a.data(), b.data(), here());
      expect_block(h, d.data(), 8, 0, 8, 0.0F);
    }
    const std::array<double, 2> a{a_at(g, t), a_at(g + 8, t)};
    const double b = b_at(g, t);
    std::array<double, 4> d{0x1p40, 0x1p40, 0x1p40, 0x1p40};
    h->multiply(Type::f64, Type::f64, d.data(), a.data(), &b, here());
    expect_block(h, d.data(), 4, 0, 8, 0x1p40);
  });
}

/// An operand of 64 rows and 128 bytes of K, which TMA loads in slabs `width` bytes wide.
class Slabs {
 public:
  static constexpr int rows = 64, bytes = rows * 128;

  Slabs(Type type, bool transposed, int width, float (*at)(int, int))
      : size_(detail::bytes_of(type)), depth_(128 / size_), transposed_(transposed), width_(width) {
    for (int row = 0; row < rows; ++row) {
      for (int k = 0; k < depth_; ++k) {
        const u32 bits = bits_of(type, at(row, k));
        std::memcpy(&data[(transposed ? k * rows + row : row * depth_ + k) * size_], &bits, size_);
      }
    }
    map_ = emulator::encode_tensor(
        {type, {128U / size_, 64, 1}, {128, 0}, {1U * width / size_, 64}, width}, data.data());
  }

  void load(const Hand& h, Shared to, Shared barrier) const {
    for (int slab = 0; slab < 128 / width_; ++slab) {
      h->tensor_load(to + slab * 64 * width_, map_, {slab * width_ / size_, 0, 0}, barrier, 0,
                     here());
    }
  }

  [[nodiscard]] u64 step(Shared tile, int s) const {
    const u32 slab = 64 * width_;
    if (width_ == 16) {
      return transposed_ ? descriptor(tile + 256 * s, 128, slab, 16)
                         : descriptor(tile + 2 * s * slab, slab, 128, 16);
    }
    const u32 offset = transposed_ ? 16 * width_ * s : 32 * s % width_ + 32 * s / width_ * slab;
    return descriptor(tile + offset, transposed_ ? slab : 0, 8 * width_, width_);
  }

  std::vector<std::byte> data = std::vector<std::byte>(bytes);

 private:
  int size_, depth_;
  bool transposed_;
  int width_;
  detail::TensorMap map_{};
};

void expect_group_product(Type type, bool a_transposed, bool b_transposed, int width, int n) {
  SCOPED_TRACE(testing::Message() << a_transposed << b_transposed << " width " << width);
  const Slabs a(type, a_transposed, width, a_at);
  const Slabs b(type, b_transposed, width, b_at);
  const HandLaunch launch{128, 2, 2, 20000, {region_of(a.data, false), region_of(b.data, false)}};
  launch.run([&](const Hand& h) {
    const Shared b_tile = h.shared + Slabs::bytes;
    const Shared full = b_tile + Slabs::bytes;
    h.init(full, 1);
    if (h.thread == 0) {
      h->mbarrier_arrive_expecting(full, 2 * Slabs::bytes, here());
      a.load(h, h.shared, full);
      b.load(h, b_tile, full);
    }
    h->mbarrier_wait(full, 0, here());
    std::array<float, 32> d{};
    d.fill(99);
    h->group_fence(here());
    for (int s = 0; s < 4; ++s) {
      h->group_multiply(
          d.data(),
          {type, n, a.step(h.shared, s), b.step(b_tile, s), a_transposed, b_transposed, s > 0},
          here());
    }
    h->group_commit(here());
    h->group_wait(1, here());
    EXPECT_EQ(d[0], 99) << "the newest group may still be pending";
    h->group_wait(0, here());
    expect_block(h, d.data(), 128 / detail::bytes_of(type), h.thread / 32 * 16, n, 0.0F);
  });
}

TEST(GroupMatrix, MultipliesWhatTmaLoadedInEveryLayout) {
  for (const int width : {16, 32, 64, 128}) {
    expect_group_product(Type::bf16, false, false, width, 64);
    expect_group_product(Type::f16, true, false, width, 24);
    expect_group_product(Type::bf16, false, true, width, 64);
    expect_group_product(Type::f16, true, true, width, 40);
    expect_group_product(Type::tf32, false, false, width, 8);
  }
}

}  // namespace
}  // namespace gemmloom::test
