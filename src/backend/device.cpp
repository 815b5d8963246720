#include "backend/device.hpp"

#include "backend/cuda/device.hpp"
#include "backend/emulator/device.hpp"
#include "support/memo.hpp"

namespace gemmloom {
namespace {

Device* current_gpu() {
#if GEMMLOOM_HAS_CUDA
  return cuda::current_device();
#else
  return nullptr;
#endif
}

Device& emulator_of(std::string_view chip) {
  static auto& emulators = *new Memo<std::string, std::unique_ptr<Device>>;
  return *emulators.get(std::string(chip), [&] { return emulator::make_device(find_chip(chip)); });
}

}  // namespace

Device& open_device(std::string_view chip, bool emulate) {
  Device* gpu = emulate ? nullptr : current_gpu();
  if (gpu != nullptr && (chip.empty() || chip == gpu->chip().name)) return *gpu;
  return emulator_of(chip.empty() ? "h100" : chip);
}

}  // namespace gemmloom
