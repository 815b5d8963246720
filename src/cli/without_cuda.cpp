// Stands in for cuda/ in a build without the toolkit, where every device is emulated.
#include "cli/cublas.hpp"
#include "cli/timing.hpp"
#include "cli/verify/workbench.hpp"

#if !GEMMLOOM_HAS_CUDA

namespace gemmloom::cli {
namespace {

[[noreturn]] void refuse() { throw Error("this needs a GPU, and a build with the CUDA toolkit"); }

}  // namespace

bool cublas_available() { return false; }
std::vector<Call> cublas_calls(const Fixture& /*fixture*/, int /*most*/) { refuse(); }
std::unique_ptr<Workbench> gpu_workbench(Device& /*device*/) { refuse(); }
std::vector<KernelSource> gpu_workbench_sources(plain::Format /*format*/) { refuse(); }
std::vector<double> time_sides(const Fixture& /*fixture*/, std::span<const Side> /*sides*/,
                               const Schedule& /*schedule*/) {
  refuse();
}

}  // namespace gemmloom::cli

#endif
