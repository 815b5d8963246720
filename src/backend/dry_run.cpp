#include "backend/dry_run.hpp"

#include <atomic>

#include "support/memo.hpp"

namespace gemmloom {
namespace {

[[noreturn]] void refuse_to_run() { fail("a dry run cannot run"); }

struct DryKernel final : Kernel {
  explicit DryKernel(KernelSource text) : source(std::move(text)) {}
  void launch(const Launch& /*launch*/) const override { refuse_to_run(); }

  KernelSource source;
};

class DryRun final : public Device {
 public:
  using Device::Device;

  [[nodiscard]] bool dry() const override { return true; }
  [[nodiscard]] std::string name() const override { return chip().name; }

  std::shared_ptr<const Kernel> load(const KernelSource& source) override {
    return std::make_shared<DryKernel>(source);
  }
  [[nodiscard]] detail::TensorMap map_tensor(const TensorShape&, const void*) const override {
    return {};
  }
  void require_reachable(const void*, std::string_view, void*) const override { refuse_to_run(); }
  void with_workspace(std::size_t, void*, const std::function<void(void*)>&) override {
    refuse_to_run();
  }

  Memory allocate(std::size_t bytes) override {
    return {Memory(), reinterpret_cast<std::byte*>(next_.fetch_add((bytes / 256 + 1) * 256))};
  }
  void copy(void*, const void*, std::size_t) override { refuse_to_run(); }
  void fill(void*, std::uint8_t, std::size_t) override {}
  void synchronize() override { refuse_to_run(); }

 private:
  std::atomic<std::uintptr_t> next_ = 1 << 20;
};

}  // namespace

Device& dry_run(const Chip& chip) {
  // Never destroyed, since the tables of plans and kernels know devices by their addresses.
  static auto& devices = *new Memo<Chip, std::unique_ptr<Device>>;
  return *devices.get(chip, [&] { return std::make_unique<DryRun>(chip); });
}

const KernelSource& source_of(const Kernel& kernel) {
  return dynamic_cast<const DryKernel&>(kernel).source;
}

}  // namespace gemmloom
