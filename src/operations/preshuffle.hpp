// Puts a weight, once, in the order that a chip reads fastest. gemmloom.hpp describes the
// arguments.
#pragma once

#include <tuple>

#include "backend/device.hpp"
#include "gemmloom/gemmloom.hpp"

namespace gemmloom {

std::size_t preshuffled_bytes(const Chip& chip, DType a_dtype, const ConstView& b,
                              const Options& options);
void preshuffle(Device& device, DType a_dtype, const ConstView& b, void* to,
                const Options& options);

/// What a preshuffled B's order depends on. Its bytes cannot show that to the host, so the C and
/// C++ interfaces remember it by address.
class PreshuffledUse {
 public:
  PreshuffledUse(DType a_dtype, const ConstView& b, Gate gate)
      : a_dtype_(a_dtype), gate_(gate), weight_(b.dtype, b.rows, b.columns, b.batch) {}

  void remember(const void* copy) const;
  /// Throws if such a weight was last preshuffled to `copy` for another use.
  void check(const void* copy) const;

 private:
  DType a_dtype_;
  Gate gate_;
  std::tuple<DType, std::int64_t, std::int64_t, std::int64_t> weight_;
};

}  // namespace gemmloom
