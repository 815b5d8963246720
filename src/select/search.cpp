#include "select/menu.hpp"

#include "select/candidates.hpp"
#include "select/cost.hpp"

namespace gemmloom {

std::optional<Config> search_specialized(const Problem& problem, const Chip& chip,
                                         const Limits& limits,
                                         const std::vector<Request>& kernels) {
  if (!family_of(chip.target).asynchronous || problem.empty()) return std::nullopt;
  std::vector<Request> requests;
  requests.reserve(kernels.size());
  for (const Request& kernel : kernels) requests.push_back(within(limits, kernel, problem, chip));

  std::array<std::optional<OperandCost>, 2> operands_by_swap;
  const auto floors_of = [&](const Spec& tiling) {
    std::optional<OperandCost>& operands = operands_by_swap[tiling.swap ? 1 : 0];
    if (!operands) operands.emplace(problem, chip, tiling, CostConstants{});
    return Floors(problem, chip, {.spec = tiling, .sms = requests.front().sms.value_or(0)},
                  *operands);
  };

  // A time, and the tiling's place: of equals, the first that was proposed wins, as in the ranking.
  using Score = std::pair<double, std::size_t>;
  std::vector<std::pair<Spec, const Request*>> tilings;
  std::vector<Score> hopes;
  for (const Request& request : requests) {
    const auto note = [&](const Spec& tiling) {
      if (!is_usable(tiling)) return;
      hopes.emplace_back(floors_of(tiling).tiling_us(), tilings.size());
      tilings.emplace_back(tiling, &request);
    };
    Tiler{problem, chip, request, note, ignore_rejection}.start(PipelineKind::specialized);
  }
  std::ranges::sort(hopes);

  std::optional<Config> best;
  Score to_beat{std::numeric_limits<double>::infinity(), 0};
  for (const Score& hope : hopes) {
    if (hope.first > to_beat.first) break;
    const auto& [tiling, request] = tilings[hope.second];
    const Floors floors = floors_of(tiling);
    const auto promising = [&](const Config& split) {
      return floors.split_us(split) <= to_beat.first;
    };
    const auto take = [&](const Config& config, const Partition& partition) {
      const Score score(predict_us(problem, chip, config, partition), hope.second);
      if (score >= to_beat) return;
      to_beat = score;
      best = config;
    };
    complete(problem, chip, *request, tiling, take, ignore_rejection, promising);
  }
  return best;
}

}  // namespace gemmloom
