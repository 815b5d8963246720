// Between values and codes, on a given device. gemmloom.hpp describes the arguments.
#pragma once

#include "backend/device.hpp"
#include "gemmloom/gemmloom.hpp"

namespace gemmloom {

void quantize(Device& device, const ConstView& x, const View& codes, const OutputScales& scales,
              void* stream);
void dequantize(Device& device, const ConstView& codes, const Scales& scales, const View& values,
                void* stream);

}  // namespace gemmloom
