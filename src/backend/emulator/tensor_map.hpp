// The emulator's contents of a TensorMap, and the boxes that TMA cuts from it.
#pragma once

#include "backend/emulator/events.hpp"

namespace gemmloom::emulator {

struct Encoded {
  static constexpr u64 expected_tag = 0x7e45'02ba'9e11'0c5d;
  u64 tag = 0;
  u64 address = 0;
  TensorShape shape;
};

static_assert(sizeof(Encoded) <= sizeof(detail::TensorMap));

inline void require(bool holds, std::string_view rule, u64 value) {
  if (!holds) fail("invalid tensor map: {}, not {}", rule, value);
}

/// Throws an Error for whatever cuTensorMapEncodeTiled would refuse.
inline detail::TensorMap encode_tensor(const TensorShape& shape, const void* first) {
  const Encoded encoded{Encoded::expected_tag, reinterpret_cast<u64>(first), shape};
  require(first != nullptr && encoded.address % 16 == 0,
          "the address must be a multiple of 16 other than 0", encoded.address);
  for (const u64 extent : shape.extents) {
    require(extent >= 1 && extent <= u64{1} << 32, "an extent must be 1 to 2^32", extent);
  }
  for (const u64 stride : shape.stride_bytes) {
    require(stride % 16 == 0 && stride < u64{1} << 40,
            "a stride must be a multiple of 16 bytes below 2^40", stride);
  }
  for (const u32 side : shape.box) {
    require(side >= 1 && side <= 256, "a side of the box must be 1 to 256", side);
  }
  const u32 width = shape.swizzle_bytes;
  const u32 row_bytes = shape.box[0] * detail::bytes_of(shape.type);
  require(width == 16 || width == 32 || width == 64 || width == 128,
          "the swizzle must be 16, 32, 64 or 128 bytes", width);
  require(row_bytes % 16 == 0, "the box's inner side must be a multiple of 16 bytes", row_bytes);
  // The driver takes narrower rows too, but the PTX manual does not say how they lie.
  require(width == 16 || row_bytes == width, "the box's inner side must be the swizzle's bytes",
          row_bytes);

  detail::TensorMap map{};
  std::memcpy(&map, &encoded, sizeof encoded);
  return map;
}

/// One box of a tensor.
class Box {
 public:
  /// The part of a row that lies inside the tensor.
  struct Row {
    u64 address = 0;
    u32 skipped_bytes = 0;  // of the box's row, before the tensor starts
    u32 bytes = 0;
  };

  /// Nothing if `map` did not come from encode_tensor.
  static std::optional<Box> of(const detail::TensorMap& map, detail::TensorPoint corner) {
    Encoded encoded;
    std::memcpy(static_cast<void*>(&encoded), &map, sizeof encoded);
    if (encoded.tag != Encoded::expected_tag) return std::nullopt;
    Box box;
    box.shape_ = encoded.shape;
    box.address_ = encoded.address;
    box.corner_ = corner;
    return box;
  }

  [[nodiscard]] const TensorShape& shape() const { return shape_; }
  [[nodiscard]] u64 tensor_address() const { return address_; }
  [[nodiscard]] u32 rows() const { return shape_.box[1]; }
  [[nodiscard]] u32 row_bytes() const { return shape_.box[0] * detail::bytes_of(shape_.type); }
  [[nodiscard]] u32 bytes() const { return rows() * row_bytes(); }
  [[nodiscard]] Row row(u32 index) const {
    using detail::i64;
    const auto extent = [&](int dimension) { return static_cast<i64>(shape_.extents[dimension]); };
    const i64 outer = i64{corner_.outer} + index;
    const i64 begin = std::max(corner_.inner, 0);
    const i64 end = std::min(i64{corner_.inner} + shape_.box[0], extent(0));
    if (begin >= end || outer < 0 || outer >= extent(1) || corner_.batch < 0 ||
        corner_.batch >= extent(2)) {
      return {};
    }
    const int element = detail::bytes_of(shape_.type);
    return {address_ + begin * element + outer * shape_.stride_bytes[0] +
                corner_.batch * shape_.stride_bytes[1],
            static_cast<u32>((begin - corner_.inner) * element),
            static_cast<u32>((end - begin) * element)};
  }

 private:
  TensorShape shape_;
  u64 address_ = 0;
  detail::TensorPoint corner_{};
};

}  // namespace gemmloom::emulator
