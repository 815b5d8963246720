// Loaded helper kernels, found without formatting their source.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <type_traits>
#include <utility>

#include "backend/device.hpp"
#include "support/memo.hpp"

namespace gemmloom {

/// Finds a kernel by a few bytes that describe it. Each type of `source` has its own table.
template <class Description, class Source>
const Kernel& kernel_for(Device& device, const Description& description, const Source& source) {
  static_assert(std::has_unique_object_representations_v<Description>);
  using Bytes = std::array<unsigned char, sizeof description>;
  // Never destroyed: at exit, the driver may already be gone.
  static auto& kernels = *new Memo<std::pair<Device*, Bytes>, std::shared_ptr<const Kernel>>;
  return *kernels.get({&device, std::bit_cast<Bytes>(description)},
                      [&] { return device.load(source()); });
}

}  // namespace gemmloom
