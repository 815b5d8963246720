#include "operations/preshuffle.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include <map>
#include <mutex>

#include "gemmloom/kernel/block/instruction.hpp"
#include "plan/operand.hpp"

namespace gemmloom {
namespace {

using detail::Side;

/// A product of one row with this B, which lies as the caller has it.
Problem product_with(DType a_dtype, const ConstView& b, const Options& options) {
  if (b.batch > 1 && b.batch_stride == 0) {
    throw InvalidArgument("B's batch stride is 0: to preshuffle one matrix, give it a batch of 1");
  }
  const bool gated = options.gate != Gate::none;
  const std::int64_t columns = gated ? b.columns / 2 : b.columns;
  const DType output = is_code(a_dtype) ? (is_code(b.dtype) ? DType::bf16 : b.dtype) : a_dtype;
  return describe({nullptr, a_dtype, 1, b.rows, b.rows, 1}, b,
                  {nullptr, output, 1, columns, columns, 1, b.batch, columns},
                  {.b_scales = options.b_scales, .gate = options.gate});
}

detail::Spec on_widest_instruction(detail::Spec spec, const Problem& problem) {
  spec = with_codings(spec, problem, /*by_copy=*/false);
  if (is_amd(spec.instruction))
    spec.mma_k = amd_depths(spec.target, spec.input, spec.mma_rows).most;
  return spec;
}

std::mutex uses_mutex;

std::map<const void*, PreshuffledUse>& uses() {
  static auto& by_address = *new std::map<const void*, PreshuffledUse>;
  return by_address;
}

/// A's scales may rule out the order. Unless they are given, codes in A are taken to have blocks as
/// wide as B's and, as in an expert layer, 128 wide.
bool suits_scales_of_a(Problem problem, const detail::Spec& bare, const Scales& given) {
  if (!is_code(problem.input)) return true;
  const bool known = given.values.rows != 0;
  const DType scale_dtype = known ? given.values.dtype : DType::f32;
  for (const std::int64_t block : {known ? given.block_columns : problem.b_scales.block_k,
                                   std::int64_t{problem.batch > 1 && !known ? 128 : 0}}) {
    if (block <= 0 || block >= problem.k) continue;
    problem.a_scales = {1, detail::ceil_div(problem.k, block), scale_dtype, 1, block};
    if (why_not_preshuffled(problem, on_widest_instruction(bare, problem)) != nullptr) return false;
  }
  return true;
}

/// The copy that gives B the order which every kernel for a preshuffled one reads, if there is any.
std::optional<OperandPlan> shuffling_copy(const Chip& chip, Problem problem,
                                          const Options& options) {
  if (problem.empty() || problem.k == 0) return std::nullopt;
  problem.b_preshuffled = true;
  const bool grouped = chip.target == detail::Target::sm_90a;
  const detail::Spec bare{
      .target = chip.target,
      .swap = grouped,
      .pipeline = grouped ? detail::PipelineKind::specialized : detail::PipelineKind::direct_b,
      .fusion = {.gated = problem.gate != Gate::none}};
  const detail::Spec spec = on_widest_instruction(bare, problem);
  if (why_not_preshuffled(problem, spec) != nullptr || (!grouped && lanes_share_elements(spec)) ||
      !suits_scales_of_a(problem, bare, options.a_scales)) {
    return std::nullopt;
  }
  return OperandPlan(problem, spec, grouped ? Side::a : Side::b, /*read_once=*/false);
}

}  // namespace

std::size_t preshuffled_bytes(const Chip& chip, DType a_dtype, const ConstView& b,
                              const Options& options) {
  const auto copy = shuffling_copy(chip, product_with(a_dtype, b, options), options);
  return copy ? static_cast<std::size_t>(copy->copy_bytes()) : 0;
}

void preshuffle(Device& device, DType a_dtype, const ConstView& b, void* to,
                const Options& options) {
  const Problem problem = product_with(a_dtype, b, options);
  const auto copy = shuffling_copy(device.chip(), problem, options);
  if (!copy) throw InvalidArgument("this chip reads this B best as it is: preshuffled_bytes is 0");
  const std::int64_t span = problem.matrix_b().span();
  const detail::u64 from = global(b.data).address;
  const detail::u64 first = global(to).address;
  if (from == 0 || from % element_bytes(b.dtype) != 0) {
    throw InvalidArgument("B is a null pointer, or is not aligned to its elements");
  }
  if (first == 0 || first % detail::vector_bytes != 0) {
    throw InvalidArgument("a preshuffled B needs 16-byte aligned memory");
  }
  if (from < first + copy->copy_bytes() && first < from + span) {
    throw InvalidArgument("the preshuffled B overlaps B: give it memory of its own");
  }
  device.require_reachable(b.data, "B", options.stream);
  device.require_reachable(to, "the preshuffled B", options.stream);

  const detail::PackParams params = copy->pack_params({.b = b.data}, to);
  const std::array regions{Region{b.data, static_cast<std::size_t>(span), false},
                           Region{to, static_cast<std::size_t>(copy->copy_bytes()), true}};
  const std::int64_t workgroups =
      std::min<std::int64_t>(copy->copy_bytes() / detail::vector_bytes / detail::helper_threads + 1,
                             std::int64_t{16} * device.chip().sms);
  device.load(copy->pack_source({}))
      ->launch({static_cast<int>(workgroups), 1, std::as_bytes(std::span(&params, 1)), regions,
                options.stream});
}

std::size_t preshuffled_bytes(DType a_dtype, const ConstView& b, const Options& options) {
  return preshuffled_bytes(open_device({}, options.emulate).chip(), a_dtype, b, options);
}

void preshuffle(DType a_dtype, const ConstView& b, void* to, const Options& options) {
  preshuffle(open_device({}, options.emulate), a_dtype, b, to, options);
  PreshuffledUse(a_dtype, b, options.gate).remember(to);
}

void PreshuffledUse::remember(const void* copy) const {
  const std::lock_guard lock(uses_mutex);
  uses().insert_or_assign(copy, *this);
}

void PreshuffledUse::check(const void* copy) const {
  const std::lock_guard lock(uses_mutex);
  const auto found = uses().find(copy);
  if (found == uses().end()) return;
  const PreshuffledUse& made = found->second;
  if (made.weight_ != weight_ || (made.a_dtype_ == a_dtype_ && made.gate_ == gate_)) return;
  throw InvalidArgument(fmt::format(
      "B was preshuffled for an A of {} and the gate {}, but this product has {} and {}",
      name_of(made.a_dtype_), name_of(made.gate_), name_of(a_dtype_), name_of(gate_)));
}

}  // namespace gemmloom
