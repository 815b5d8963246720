// cp.async, st.async and TMA: where the data goes, and that it goes as late as it may.
#include <gmock/gmock.h>

#include <array>
#include <numeric>

#include "backend/emulator/tensor_map.hpp"
#include "support/hand_kernel.hpp"

namespace gemmloom::test {
namespace {

using detail::Type;
using emulator::encode_tensor;

constexpr u32 poison = 0xffff'ffff;

std::vector<u32> counting(std::size_t count) {
  std::vector<u32> values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

/// Lane 0 of one workgroup loads a box at `offset`, and then calls `inspect`.
void load_box(const std::vector<u32>& tensor, const TensorShape& shape, detail::TensorPoint corner,
              u32 offset, const HandKernel& inspect) {
  const detail::TensorMap map = encode_tensor(shape, tensor.data());
  HandLaunch{.threads = 1, .regions = {region_of(tensor, false)}}.run([&](const Hand& h) {
    const Shared full = h.shared + 8192;
    h.init(full, 1);
    h.store(h.shared + offset, 7U);
    h->tensor_load(h.shared + offset, map, corner, full, 0, here());
    h->mbarrier_arrive_expecting(full, static_cast<int>(shape.box[0] * shape.box[1] * 4), here());
    EXPECT_EQ(h.load(h.shared + offset), poison);
    h->mbarrier_wait(full, 0, here());
    inspect(h);
  });
}

TEST(Tma, SwizzlesByTheSharedAddress) {
  const std::vector<u32> tensor = counting(256);
  // Where the first chunk of each of 8 rows lands, in chunks from the box's start.
  const auto expect = [&](u32 width, u32 offset, std::array<u32, 8> chunks) {
    const TensorShape shape{
        Type::f32, {32, 8, 1}, {128, 0}, {width / 4, 8}, static_cast<int>(width)};
    load_box(tensor, shape, {0, 0, 0}, offset, [&](const Hand& h) {
      for (u32 row = 0; row < 8; ++row) {
        EXPECT_EQ(h.load(h.shared + offset + 16 * chunks[row]), 32 * row + 1) << width;
      }
    });
  };
  expect(128, 0, {0, 9, 18, 27, 36, 45, 54, 63});
  expect(128, 256, {2, 11, 20, 29, 38, 47, 48, 57});
  expect(64, 0, {0, 4, 9, 13, 18, 22, 27, 31});
  expect(32, 0, {0, 2, 4, 6, 9, 11, 13, 15});
  expect(16, 0, {0, 1, 2, 3, 4, 5, 6, 7});
}

TEST(Tma, FillsZerosPastEachEdge) {
  const std::vector<u32> tensor = counting(48);
  const TensorShape shape{Type::f32, {5, 2, 2}, {32, 96}, {12, 4}, 16};
  load_box(tensor, shape, {-4, -1, 1}, 0, [](const Hand& h) {
    for (int i = 0; i < 48; ++i) {
      const int row = i / 12 - 1;
      const int column = i % 12 - 4;
      const bool inside = row >= 0 && row < 2 && column >= 0 && column < 5;
      EXPECT_EQ(h.load(h.shared + 4 * i), inside ? 25 + 8 * row + column : 0) << i;
    }
  });
  load_box(tensor, shape, {0, 0, 2}, 0, [](const Hand& h) { EXPECT_EQ(h.load(h.shared), 0); });
}

TEST(Tma, RoundsTf32ToNearest) {
  const std::vector<u32> tensor{0x3f80'0fff, 0x3f80'1001, 0xbf80'3000, 0x7f80'0001};
  load_box(tensor, {Type::tf32, {4, 1, 1}, {16, 16}, {4, 1}, 16}, {}, 0, [](const Hand& h) {
    EXPECT_THAT((h.load<std::array<u32, 4>>(h.shared)),
                testing::ElementsAre(0x3f80'0000, 0x3f80'2000, 0xbf80'4000, 0x7fc0'0000));
  });
}

TEST(Tma, MulticastMayComeBeforeThePeerExpectsIt) {
  const std::vector<u32> tensor = counting(64);
  const auto map = encode_tensor({Type::f32, {32, 2, 1}, {128, 0}, {32, 1}, 16}, tensor.data());
  HandLaunch{1, 4, 4, 1024, {region_of(tensor, false)}}.run([&](const Hand& h) {
    const Shared full = h.shared + 512;
    h.init(full, 1);
    h->tensor_load(h.shared + h.rank % 2 * 128, map, {0, h.rank % 2, 0}, full, 3 << (h.rank & 2),
                   here());
    h->mbarrier_arrive_expecting(full, 256, here());
    h->mbarrier_wait(full, 0, here());
    for (u32 i = 0; i < 64; ++i) EXPECT_EQ(h.load(h.shared + 4 * i), i + 1);
  });
}

TEST(Tma, StoreIsClippedAndReadsItsSourceAtTheWait) {
  std::vector<u32> tensor(24);
  const auto map = encode_tensor({Type::f32, {6, 2, 1}, {32, 0}, {4, 4}, 16}, tensor.data());
  HandLaunch{.threads = 1, .regions = {region_of(tensor, true)}}.run([&](const Hand& h) {
    h->tensor_store(map, {4, 1, 0}, h.shared, here());
    h->tensor_store_commit(here());
    h->tensor_store_wait(1, here());
    for (u32 i = 0; i < 16; ++i) h.store(h.shared + 4 * i, i + 1);
    h->tensor_store_wait(0, here());
  });
  std::vector<u32> expected(24);
  expected[12] = 1;
  expected[13] = 2;
  EXPECT_EQ(tensor, expected);
}

TEST(Tma, RefusesWhatTheDriverRefuses) {
  const std::vector<u32> tensor(8);
  const auto refusal = [&](void (*spoil)(TensorShape&), std::size_t offset = 0) -> std::string {
    TensorShape shape{Type::bf16, {64, 8, 1}, {128, 0}, {64, 8}, 128};
    spoil(shape);
    try {
      encode_tensor(shape, tensor.data() + offset);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  using testing::HasSubstr;
  EXPECT_EQ(refusal([](TensorShape&) {}), "");
  EXPECT_THAT(refusal([](TensorShape&) {}, 2), HasSubstr("address"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.extents[2] = 0; }), HasSubstr("extent"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.extents[0] = (1ULL << 32) + 1; }),
              HasSubstr("extent"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.stride_bytes[0] = 136; }), HasSubstr("stride"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.stride_bytes[1] = 1ULL << 40; }), HasSubstr("stride"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.box[1] = 257; }), HasSubstr("1 to 256"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.box[0] = 60; }), HasSubstr("multiple of 16"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.box[0] = 128; }), HasSubstr("swizzle's bytes"));
  EXPECT_THAT(refusal([](TensorShape& s) { s.swizzle_bytes = 0; }), HasSubstr("swizzle must"));
}

TEST(CopyAsync, LandsOnlyTheGroupsThatAreWaitedFor) {
  const std::vector<u32> source = counting(4);
  HandLaunch{.threads = 1, .regions = {region_of(source, false)}}.run([&](const Hand& h) {
    const auto firsts = [&] {
      return std::array{h.load(h.shared), h.load(h.shared + 16), h.load(h.shared + 32)};
    };
    for (u32 i = 0; i < 3; ++i) h.store(h.shared + 16 * i, 7U);
    h->copy_async(h.shared, global_of(source), true, here());
    h->copy_async_commit(here());
    h->copy_async(h.shared + 16, Global{1}, false, here());
    h->copy_async_commit(here());
    h->copy_async(h.shared + 32, global_of(source), true, here());
    h->copy_async_wait(1, here());
    EXPECT_THAT(firsts(), testing::ElementsAre(1, poison, poison));
    h->copy_async_wait(0, here());
    EXPECT_THAT(firsts(), testing::ElementsAre(1, 0, poison));
  });
}

TEST(Send, ReachesThePeerAtItsWait) {
  HandLaunch{32, 2, 2}.run([](const Hand& h) {
    const Shared landed = h.shared + 512;
    h.init(landed, 1);
    const std::array<int, 4> value{h.rank, h.thread, 0, 0};
    h->send(h.shared + 16 * h.thread, 1 - h.rank, value.data(), landed, here());
    EXPECT_EQ(h.load(h.shared + 16 * h.thread), poison);
    h->wave_sync(here());
    if (h.thread == 31) h->mbarrier_arrive_expecting(landed, 512, here());
    h->mbarrier_wait(landed, 0, here());
    EXPECT_THAT((h.load<std::array<int, 2>>(h.shared + 16 * h.thread)),
                testing::ElementsAre(1 - h.rank, h.thread));
  });
}

}  // namespace
}  // namespace gemmloom::test
