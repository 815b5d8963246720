// A function of hooks as a Kernel: launching it runs its clusters one after another.

#include <dlfcn.h>
#include <sys/mman.h>
#include <cerrno>
#include <random>
#include <system_error>

#include "backend/emulator/cluster.hpp"

namespace gemmloom::emulator {
namespace {

constexpr int most_threads = 1024;

class EmulatedKernel final : public Kernel {
 public:
  EmulatedKernel(Program program, const Chip& chip, Settings settings)
      : program_(program),
        target_(chip.target),
        largest_cluster_(chip.compute_capability >= 90 ? max_cluster_size : 1),
        settings_(std::move(settings)) {}

  void launch(const Launch& launch) const override {
    if (launch.cluster_size < 1 || launch.cluster_size > largest_cluster_ ||
        launch.workgroups < 1 || launch.workgroups % launch.cluster_size != 0)
      fail(
          "cannot launch {} workgroups in clusters of {}: a grid is one or more whole clusters of "
          "at most {}",
          launch.workgroups, launch.cluster_size, largest_cluster_);
    const Geometry geometry{launch.workgroups, launch.cluster_size, program_.footprint.threads,
                            program_.footprint.shared_bytes, target_};
    std::vector<int> order(launch.workgroups / launch.cluster_size);
    std::iota(order.begin(), order.end(), 0);
    if (settings_.shuffle_seed) std::ranges::shuffle(order, std::mt19937(*settings_.shuffle_seed));

    if (settings_.observer != nullptr) settings_.observer->begin_launch(geometry, launch.regions);
    for (const int index : order) {
      Cluster cluster(geometry, index, launch.regions, settings_);
      run_kernel(cluster, program_.entry, launch.params.data());
    }
  }

 private:
  Program program_;
  Target target_;
  int largest_cluster_;
  Settings settings_;
};

/// dlopen takes a path that it has seen for the library that it loaded then, and descriptors are
/// reused. So each load spells its path anew, with a number in redundant separators. The number is
/// random, since another copy of gemmloom in the process would count alike.
std::string fresh_path_of(int descriptor) {
  std::random_device entropy;
  std::string path = "/proc/self/fd/";
  for (u64 bits = u64{entropy()} << 32 | entropy(); bits != 0; bits /= 2)
    path += bits % 2 != 0 ? "./" : "/";
  return path + std::to_string(descriptor);
}

void* symbol(void* library, const std::string& name) {
  void* address = dlsym(library, name.c_str());
  if (address == nullptr) fail("the compiled kernel exports no {}", name);
  return address;
}

}  // namespace

std::shared_ptr<const Kernel> make_kernel(Program program, const Chip& chip,
                                          const Settings& settings) {
  const detail::Footprint& needs = program.footprint;
  if (needs.threads < 1 || needs.threads > most_threads || needs.shared_bytes < 0 ||
      needs.shared_bytes > chip.shared_bytes)
    fail(
        "the kernel needs {} threads and {} bytes of shared memory; a workgroup of the {} has at "
        "most {} and {}",
        needs.threads, needs.shared_bytes, chip.name, most_threads, chip.shared_bytes);
  return std::make_shared<EmulatedKernel>(program, chip, settings);
}

Program load_program(std::string_view image, const std::string& name) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const int descriptor = memfd_create("gemmloom-kernel", MFD_CLOEXEC);
  const std::unique_ptr<std::FILE, decltype(close)> file(descriptor < 0 ? nullptr
                                                                        : fdopen(descriptor, "w"));
  if (!file || std::fwrite(image.data(), 1, image.size(), file.get()) != image.size() ||
      std::fflush(file.get()) != 0) {
    throw Error("cannot hold an emulated kernel in memory: " +
                std::generic_category().message(errno));
  }
  void* library = dlopen(fresh_path_of(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load an emulated kernel: {}", dlerror());

  return {reinterpret_cast<detail::hooks::Entry>(symbol(library, name)),
          *static_cast<const detail::Footprint*>(symbol(library, "gemmloom_footprint"))};
}

}  // namespace gemmloom::emulator
