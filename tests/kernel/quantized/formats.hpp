// The formats that checkpoints use, and the devices to try them on.
#pragma once

#include "support/coded_product.hpp"

namespace gemmloom::tests {

constexpr Format bf16{DType::bf16};
constexpr Format f16{DType::f16};
constexpr Format fp8_tensor{DType::fp8_e4m3, 0, 0};
constexpr Format fp8_rows{DType::fp8_e4m3, 1, 0};
constexpr Format fp8_groups{DType::fp8_e4m3, 1, 128};
constexpr Format fp8_blocks{DType::fp8_e4m3, 128, 128};
constexpr Format int8_rows{DType::int8, 1, 0, DType::bf16};
constexpr Format int4_groups{DType::int4, 1, 128, DType::bf16};
constexpr Format int4_zeros{.type = DType::int4,
                            .block_rows = 1,
                            .block_k = 64,
                            .scale_type = DType::f16,
                            .zero_points = true,
                            .scales_by_columns = true};
constexpr Format mxfp8{DType::fp8_e4m3, 1, 32, DType::e8m0};
constexpr Format mxfp4{DType::fp4_e2m1, 1, 32, DType::e8m0};

constexpr Format as(DType type, Format format) {
  format.type = type;
  return format;
}

/// The real one, if there is one.
inline Device& h100() { return open_device("h100"); }

}  // namespace gemmloom::tests
