// Builds a BoundCall from steps that run one after another.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "operations/call.hpp"

namespace gemmloom {

/// What a step sees as the call is queued.
class Launcher {
 public:
  /// Where a pointer from Sequence::reserve really lies. Any other is returned as it is.
  [[nodiscard]] void* place(const void* pointer) const;
  /// The same, for a kernel's parameters.
  [[nodiscard]] detail::Global global(const void* pointer) const;

  /// The kernel must loop, for it may get fewer `workgroups`. It may touch the reserved memory and
  /// the arguments of Sequence::use.
  template <class Params>
  void launch(const Kernel& kernel, const Params& params, std::int64_t workgroups) const {
    launch_bytes(kernel, std::as_bytes(std::span(&params, 1)), workgroups);
  }

 private:
  friend class Sequence;
  Launcher() = default;
  void launch_bytes(const Kernel& kernel, std::span<const std::byte> params,
                    std::int64_t workgroups) const;

  void* stream_ = nullptr;
  std::byte* reserved_ = nullptr;  // GEMMs' scratch memory follows it
  std::int64_t reserved_bytes_ = 0;
  int max_sms_ = 0;
  std::vector<Region> regions_;
};

class Sequence {
 public:
  /// Of `options`, it keeps `max_sms` for helper kernels.
  Sequence(Device& device, const Options& options);

  [[nodiscard]] Device& device() const { return device_; }

  /// A stand-in for 256-byte aligned workspace, which views and Operands may point into.
  void* reserve(std::int64_t bytes);
  /// Declares the caller's memory. Before anything is queued, the device must be able to reach it.
  void use(const void* first, std::int64_t bytes, std::string name, bool written = false);
  /// Passes them to check_arguments first.
  void use(const std::vector<Argument>& arguments);

  /// Checks the operands, and finds the plan. The caller's memory among them must be declared.
  void add_product(const Problem& problem, const Operands& operands, const Options& options,
                   const OperandNames& names = {});
  void add_product(const ConstView& a, const ConstView& b, const View& d, const Options& options,
                   const OperandNames& names = {});
  /// Launches of helper kernels, which are loaded beforehand with kernel_for.
  void add(std::function<void(const Launcher&)> step);

  BoundCall finish() &&;

 private:
  struct Used {
    Region region;
    std::string name;
  };

  Device& device_;
  int max_sms_;
  std::int64_t reserved_bytes_ = 0;
  std::size_t scratch_bytes_ = 0;  // which the products share
  std::vector<Used> used_;
  std::vector<std::function<void(const Launcher&)>> steps_;
  std::vector<LaunchPlan> products_;
};

}  // namespace gemmloom
