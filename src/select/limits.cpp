#include "select/request.hpp"

#include "select/partition.hpp"

namespace gemmloom {
namespace {

void cap_sms(Request& request, int max_sms, const Chip& chip) {
  if (max_sms < 0) refuse("max_sms is {}: it cannot be negative", max_sms);
  if (max_sms == 0 || max_sms >= chip.sms) return;
  if (request.sms > max_sms)
    refuse("configuration: sms={} contradicts max_sms={}", *request.sms, max_sms);
  request.sms = request.sms.value_or(max_sms);
}

void keep_k_whole(Request& request, std::string_view why) {
  const char* splitter = request.split_k > 1                             ? "split_k"
                         : request.stream_k > 0                          ? "stream_k"
                         : request.reduction > Reduction::none           ? "a reduction"
                         : request.pipeline == PipelineKind::wave_groups ? "pipeline=wave_groups"
                                                                         : nullptr;
  if (splitter != nullptr) refuse("configuration: {} splits K, and {}", splitter, why);
  request.reduction = Reduction::none;
}

/// It must not depend on M, nor on A's layout, which one row leaves open.
bool suits_specialized(const Problem& problem, const Chip& chip) {
  if (!family_of(chip.target).asynchronous) return false;
  return bytes_of(multiplied_type(problem, chip.target)) <= 2 ||
         (problem.precision == Precision::tf32 &&
          !kernel_operand(problem, false, Side::b).column_major());
}

/// wgmma and mma.sync round differently. With no pipeline fixed, `enumerate` leaves wgmma out.
void fix_family(Request& request, const Problem& problem, const Chip& chip) {
  const bool other_asked = request.pipeline || (request.mma && (*request.mma)[0] != 64);
  if (!other_asked && suits_specialized(problem, chip))
    request.pipeline = PipelineKind::specialized;
}

}  // namespace

Request within(const Limits& limits, Request request, const Problem& problem, const Chip& chip) {
  cap_sms(request, limits.max_sms, chip);
  if (problem.output == DType::int32) keep_k_whole(request, "the parts would be added as floats");
  if (limits.batch_invariant) {
    request.batch_invariant = true;
    keep_k_whole(request, "batch_invariant needs each sum taken in one order");
    fix_family(request, problem, chip);
  }
  return request;
}

}  // namespace gemmloom
