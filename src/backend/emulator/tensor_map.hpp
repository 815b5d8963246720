// The emulator's contents of a TensorMap, and the boxes that TMA cuts from it.
#pragma once

#include <optional>

#include "backend/device.hpp"
#include "backend/emulator/events.hpp"

namespace gemmloom::emulator {

/// Throws an Error for whatever cuTensorMapEncodeTiled would refuse.
detail::TensorMap encode_tensor(const TensorShape& shape, const void* first);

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
  static std::optional<Box> of(const detail::TensorMap& map, detail::TensorPoint corner);

  [[nodiscard]] const TensorShape& shape() const { return shape_; }
  [[nodiscard]] u64 tensor_address() const { return address_; }
  [[nodiscard]] u32 rows() const { return shape_.box[1]; }
  [[nodiscard]] u32 row_bytes() const { return shape_.box[0] * detail::bytes_of(shape_.type); }
  [[nodiscard]] u32 bytes() const { return rows() * row_bytes(); }
  [[nodiscard]] Row row(u32 index) const;

 private:
  TensorShape shape_;
  u64 address_ = 0;
  detail::TensorPoint corner_{};
};

}  // namespace gemmloom::emulator
