// A matrix of small whole numbers on the default device, for tests of the public interface.
#pragma once

#include <bit>
#include <random>
#include <vector>

#include "backend/device.hpp"
#include "gemmloom/gemmloom.hpp"

namespace gemmloom::tests {

class DeviceMatrix {
 public:
  /// Row-major bf16, with elements from -2 to 2.
  DeviceMatrix(std::int64_t rows, std::int64_t columns, unsigned seed = 1)
      : memory_(open_device().allocate(2 * rows * columns)), view_{memory_.get(), DType::bf16, rows,
                                                                   columns,       columns,     1} {
    std::minstd_rand random(seed);
    std::vector<std::uint16_t> bits(rows * columns);
    for (std::uint16_t& element : bits) {
      element = std::bit_cast<std::uint32_t>(static_cast<float>(random() % 5) - 2) >> 16;
    }
    open_device().copy(memory_.get(), bits.data(), 2 * bits.size());
  }

  [[nodiscard]] View view() const { return view_; }
  [[nodiscard]] View transposed() const {
    return {view_.data, view_.dtype, view_.columns, view_.rows, 1, view_.columns};
  }
  [[nodiscard]] std::vector<std::uint16_t> bits() const {
    std::vector<std::uint16_t> bits(view_.rows * view_.columns);
    open_device().synchronize();
    open_device().copy(bits.data(), memory_.get(), 2 * bits.size());
    return bits;
  }
  void fill_with_nan() const {
    open_device().fill(view_.data, 0xff, 2 * view_.rows * view_.columns);
  }

 private:
  Memory memory_;
  View view_;
};

}  // namespace gemmloom::tests
