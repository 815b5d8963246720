// A function of hooks as a Kernel: launching it runs its clusters one after another.
#pragma once

#include <memory>

#include "backend/emulator/device.hpp"

namespace gemmloom::emulator {

/// A kernel's code in this process.
struct Program {
  detail::hooks::Entry entry = nullptr;
  detail::Footprint footprint{};
};

/// Loads the kernel `name` from the bytes of a shared object, which stays loaded.
Program load_program(std::string_view image, const std::string& name);

/// Throws an Error if the program's workgroup does not fit the chip.
std::shared_ptr<const Kernel> make_kernel(Program program, const Chip& chip,
                                          const Settings& settings);

}  // namespace gemmloom::emulator
