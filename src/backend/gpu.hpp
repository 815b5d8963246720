// What the GPU back ends do alike.
#pragma once

#include "backend/device.hpp"
#include "backend/workspace.hpp"
#include "jit/compile.hpp"
#include "support/memo.hpp"

namespace gemmloom {

class AnyGpu : public Device {
 public:
  AnyGpu(Chip chip, std::unique_ptr<Workspaces> workspaces)
      : Device(std::move(chip)), workspaces_(std::move(workspaces)) {
    if (this->chip().has_own_row) return;
    fmt::print(stderr, "gemmloom: {} is untuned: its kernels are those of a generic {}\n",
               this->chip().device, this->chip().name);
  }

  [[nodiscard]] std::string name() const final { return chip().device; }

  std::shared_ptr<const Kernel> load(const KernelSource& source) final {
    return kernels_.get(jit::fingerprint(source), [&] { return make_kernel(source); });
  }

 protected:
  [[nodiscard]] virtual std::shared_ptr<const Kernel> make_kernel(
      const KernelSource& source) const = 0;

  std::unique_ptr<Workspaces> workspaces_;

 private:
  Memo<std::string, std::shared_ptr<const Kernel>> kernels_;
};

[[noreturn]] inline void fail_out_of_memory(std::size_t bytes, std::size_t free,
                                            std::size_t total) {
  constexpr double megabyte = 1e6;
  fail("the GPU is out of memory: {:.0f} MB wanted, {:.0f} of {:.0f} MB free",
       static_cast<double>(bytes) / megabyte, static_cast<double>(free) / megabyte,
       static_cast<double>(total) / megabyte);
}

[[noreturn]] inline void fail_unreachable(std::string_view what) {
  fail("{} is not in memory that the GPU can reach: copy it there, or ask for the emulator", what);
}

[[noreturn]] inline void fail_on_other_gpu(std::string_view what, int gpu, int current) {
  fail("{} is on GPU {}, but the current GPU is {}", what, gpu, current);
}

/// Throws if the kernel `name` does not fit the chip.
inline detail::Footprint footprint_on(const Chip& chip, const Binary& binary,
                                      std::string_view name) {
  const detail::Footprint footprint = jit::footprint_of(binary);
  if (footprint.shared_bytes > chip.shared_bytes)
    fail("{} needs {} bytes of shared memory, and the GPU has {}", name, footprint.shared_bytes,
         chip.shared_bytes);
  return footprint;
}

/// Never launched. It takes all of an SM's shared memory, so that an SM holds one workgroup.
inline KernelSource occupancy_probe(const Chip& chip) {
  return {"gemmloom_probe", fmt::format(R"(#include "gemmloom/kernel/arch/target.hpp"
struct Probe {{
  using Params = int;
  static constexpr int threads = 128, shared_bytes = {}, workgroups_per_sm = 1;
  static void run(Params) {{}}
}};
GEMMLOOM_KERNEL(gemmloom_probe, Probe)
)",
                                        chip.shared_bytes)};
}

}  // namespace gemmloom
