#include "backend/device.hpp"

#include "backend/emulator/device.hpp"
#include "backend/runtime.hpp"
#include "support/memo.hpp"

namespace gemmloom {

namespace {

Device* current_gpu(std::string_view chip) {
  if (!chip.empty()) {
    return is_amd(find_chip(chip).target) ? hip::current_device() : cuda::current_device();
  }
  Device* nvidia = cuda::current_device();
  return nvidia != nullptr ? nvidia : hip::current_device();
}

Device& emulator_of(std::string_view chip) {
  static auto& emulators = *new Memo<std::string, std::unique_ptr<Device>>;
  return *emulators.get(std::string(chip), [&] { return emulator::make_device(find_chip(chip)); });
}

}  // namespace

Device& open_device(std::string_view chip, bool emulate) {
  Device* gpu = emulate ? nullptr : current_gpu(chip);
  if (gpu != nullptr && (chip.empty() || chip == gpu->chip().name)) return *gpu;
  return emulator_of(chip.empty() ? "h100" : chip);
}

void with_gpu(bool amd, int ordinal, const std::function<void(Device&)>& use) {
  if (!(amd ? hip::with_gpu(ordinal, use) : cuda::with_gpu(ordinal, use)))
    fail("cannot reach GPU {}: {}", ordinal, amd ? hip::absence() : cuda::absence());
}

std::string why_emulated(std::string_view chip) {
  if (const Device* gpu = current_gpu(chip)) {
    return fmt::format("the GPU here, {}, is taken as {}", gpu->name(), gpu->chip().name);
  }
  if (chip.empty()) return fmt::format("{}, and {}", cuda::absence(), hip::absence());
  return is_amd(find_chip(chip).target) ? hip::absence() : cuda::absence();
}

const Runtime& runtime_of(const Chip& chip) {
  return is_amd(chip.target) ? hip::runtime() : cuda::runtime();
}

}  // namespace gemmloom
