#include "backend/emulator/device.hpp"

#include "backend/emulator/tensor_map.hpp"
#include "jit/compile.hpp"
#include "support/memo.hpp"

namespace gemmloom::emulator {
namespace {

class Emulator final : public Device {
 public:
  Emulator(Chip chip, Settings settings)
      : Device(std::move(chip)), settings_(std::move(settings)) {}

  [[nodiscard]] bool emulated() const override { return true; }
  [[nodiscard]] std::string name() const override { return "CPU emulator of " + chip().name; }

  std::shared_ptr<const Kernel> load(const KernelSource& source) override {
    // Shared by all emulators, and never destroyed: another thread may be running a kernel at exit.
    static auto& programs = *new Memo<std::string, Program>;
    const Program& program = programs.get(jit::fingerprint(source), [&] {
      return load_program(jit::compile_for_emulator(source).image, source.name);
    });
    return make_kernel(program, chip(), settings_);
  }
  [[nodiscard]] detail::TensorMap map_tensor(const TensorShape& shape,
                                             const void* first) const override {
    return encode_tensor(shape, first);
  }
  void require_reachable(const void* /*pointer*/, std::string_view /*what*/,
                         void* /*stream*/) const override {}

  void with_workspace(std::size_t bytes, void* /*stream*/,
                      const std::function<void(void*)>& use) override {
    const Memory workspace = allocate(bytes);
    // NaNs, so that a kernel that counts on its workspace's contents goes wrong.
    fill(workspace.get(), 0xff, bytes);
    use(workspace.get());
  }

  Memory allocate(std::size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, std::max<std::size_t>(bytes, 1)) != 0)
      fail("out of host memory: cannot allocate {} bytes", bytes);
    return {static_cast<std::byte*>(memory), [](std::byte* first) { std::free(first); }};
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void fill(void* to, std::uint8_t byte, std::size_t bytes) override {
    if (bytes > 0) std::memset(to, byte, bytes);
  }
  void synchronize() override {}

 private:
  Settings settings_;
};

}  // namespace

std::unique_ptr<Device> make_device(const Chip& chip, const Settings& settings) {
  return std::make_unique<Emulator>(chip, settings);
}

}  // namespace gemmloom::emulator
