#include "operations/sequence.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "gemmloom/kernel/core/numbers.hpp"
#include "plan/plan_table.hpp"

namespace gemmloom {
namespace {

using std::int64_t;

constexpr int64_t alignment = 256;
/// Where stand-ins start. No process or device has memory there.
constexpr std::uintptr_t first_stand_in = std::uintptr_t{1} << 61;
constexpr int64_t max_reserved_bytes = int64_t{1} << 42;

Operands placed(Operands operands, const Launcher& launcher) {
  for (const void** pointer : {&operands.a, &operands.b, &operands.c, &operands.bias,
                               &operands.residual, &operands.group_sizes, &operands.a_rows})
    *pointer = launcher.place(*pointer);
  for (Operands::ScalePointers* scales : {&operands.a_scales, &operands.b_scales}) {
    for (const void** pointer : {&scales->values, &scales->zero_points, &scales->group_index})
      *pointer = launcher.place(*pointer);
  }
  for (const void*& tensor : operands.tensors) tensor = launcher.place(tensor);
  operands.d = launcher.place(operands.d);
  operands.d_scales = launcher.place(operands.d_scales);
  return operands;
}

}  // namespace

void* Launcher::place(const void* pointer) const {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(pointer) - first_stand_in;
  return offset <= static_cast<std::uintptr_t>(reserved_bytes_) ? reserved_ + offset
                                                                : const_cast<void*>(pointer);
}

detail::Global Launcher::global(const void* pointer) const {
  return {reinterpret_cast<std::uintptr_t>(place(pointer))};
}

void Launcher::launch_bytes(const Kernel& kernel, std::span<const std::byte> params,
                            int64_t workgroups) const {
  // HIP counts a grid's lanes in 32 bits.
  const int64_t most = max_sms_ > 0 ? max_sms_ : 1 << 21;
  if (workgroups == 0) return;
  kernel.launch(
      {static_cast<int>(std::min(workgroups, most)), 1, params, regions_, stream_, max_sms_ == 0});
}

Sequence::Sequence(Device& device, const Options& options)
    : device_(device), max_sms_(options.max_sms) {
  if (max_sms_ < 0)
    throw InvalidArgument(fmt::format("max_sms is {}: it cannot be negative", max_sms_));
}

void* Sequence::reserve(int64_t bytes) {
  if (bytes < 0 || bytes > max_reserved_bytes - reserved_bytes_)
    throw InvalidArgument("this call would need more than 4 TiB of workspace");
  const int64_t offset =
      std::exchange(reserved_bytes_, reserved_bytes_ + detail::round_up(bytes, alignment));
  return reinterpret_cast<void*>(first_stand_in + offset);  // NOLINT(performance-no-int-to-ptr)
}

void Sequence::use(const void* first, int64_t bytes, std::string name, bool written) {
  if (bytes > 0)
    used_.push_back({{first, static_cast<std::size_t>(bytes), written}, std::move(name)});
}

void Sequence::use(const std::vector<Argument>& arguments) {
  check_arguments(arguments);
  for (const Argument& argument : arguments)
    use(argument.first, argument.matrix.span(), argument.name, argument.written);
}

void Sequence::add_product(const Problem& problem, const Operands& operands, const Options& options,
                           const OperandNames& names) {
  check_operands(problem, operands, names);
  const LaunchPlan plan = plan_for(device_, problem, options);
  scratch_bytes_ = std::max(scratch_bytes_, plan.workspace_bytes());
  products_.push_back(plan);
  add([plan, operands](const Launcher& launcher) {
    plan.queue(placed(operands, launcher), launcher.stream_,
               launcher.reserved_ + launcher.reserved_bytes_);
  });
}

void Sequence::add_product(const ConstView& a, const ConstView& b, const View& d,
                           const Options& options, const OperandNames& names) {
  add_product(describe(a, b, d, options), operands_of(a, b, d, options), options, names);
}

void Sequence::add(std::function<void(const Launcher&)> step) { steps_.push_back(std::move(step)); }

BoundCall Sequence::finish() && {
  const int64_t reserved = reserved_bytes_;
  const std::size_t bytes = scratch_bytes_ + (reserved > 0 ? reserved + alignment : 0);
  auto queue = [&device = device_, max_sms = max_sms_, reserved, bytes, used = std::move(used_),
                steps = std::move(steps_)](void* stream, void* workspace) {
    Launcher launcher;
    launcher.regions_.reserve(used.size() + 1);
    for (const Used& memory : used) {
      device.require_reachable(memory.region.first, memory.name, stream);
      launcher.regions_.push_back(memory.region);
    }
    if (bytes > 0 && workspace == nullptr) {
      throw InvalidArgument(
          fmt::format("the workspace is null, but this call needs {} bytes", bytes));
    }
    if (bytes > 0) device.require_reachable(workspace, "the workspace", stream);
    launcher.stream_ = stream;
    launcher.reserved_ = static_cast<std::byte*>(workspace);
    if (reserved > 0)
      launcher.reserved_ += -reinterpret_cast<std::uintptr_t>(workspace) % alignment;
    launcher.reserved_bytes_ = reserved;
    launcher.max_sms_ = max_sms;
    launcher.regions_.push_back({launcher.reserved_, static_cast<std::size_t>(reserved), true});
    for (const auto& step : steps) step(launcher);
  };
  return {bytes, std::move(queue), std::move(products_)};
}

}  // namespace gemmloom
