// Why one GEMM gets its configuration.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/command.hpp"
#include "measure/table.hpp"
#include "select/family/family.hpp"
#include "select/selector.hpp"

namespace gemmloom::tools {

inline Table by_reason(const std::vector<Rejection>& rejections) {
  Table table = {{"rejected", "why", "such as"}};
  for (const Rejection& rejection : rejections) {
    const auto shares_reason = [&](const Rejection& other) {
      return std::string_view(other.reason) == rejection.reason;
    };
    if (&*std::ranges::find_if(rejections, shares_reason) != &rejection) continue;
    table.push_back({std::to_string(std::ranges::count_if(rejections, shares_reason)),
                     rejection.reason, rejection.config});
  }
  return table;
}

inline Table one_by_one(const std::vector<Rejection>& rejections) {
  Table table = {{"rejected", "why"}};
  for (const auto& [config, reason] : rejections) table.push_back({config, reason});
  return table;
}

class Explanation {
 public:
  Explanation(const Workload& workload, const Chip& chip, const std::string& request,
              const Tuning& tuning)
      : workload_(workload),
        chip_(&chip),
        request_(request),
        cut_offs_(tuning.cut_offs(chip)),
        intensity_(workload.problem, chip, cut_offs_),
        flops_(workload.problem.k == 0 ? 0 : 2 * workload.problem.multiply_adds()),
        bytes_(operand_bytes(workload.problem)),
        ranked_(rank_configs(workload.problem, chip, request, workload.limits, tuning)) {}

  [[nodiscard]] const Candidate& choice() const { return ranked_.front(); }
  [[nodiscard]] const Intensity& intensity() const { return intensity_; }
  [[nodiscard]] double flops() const { return flops_; }
  [[nodiscard]] double bytes() const { return bytes_; }

  /// The figures and the choice.
  [[nodiscard]] Json brief() const {
    const Problem& problem = workload_.problem;
    return {{"product", summary_of(problem)},
            {"m", problem.m},
            {"n", problem.n},
            {"k", problem.k},
            {"chip", chip_->name},
            {"ridge", intensity_.ridge},
            {"intensity", intensity_.value},
            {"size_class", name_of(intensity_.size_class)},
            {"bound", bound()},
            {"mma", instruction()},
            {"config", to_string(choice().config)},
            {"tuned", choice().standing == Standing::tuned},
            {"predicted_us", choice().predicted_us}};
  }

  /// Those, the `top` candidates and every rejected one.
  [[nodiscard]] Json document(std::size_t top) const {
    Json document = brief();
    document["candidates"] = Json::array();
    for (std::size_t i = 0; i < std::min(top, ranked_.size()); ++i) {
      document["candidates"].push_back({{"config", to_string(ranked_[i].config)},
                                        {"predicted_us", ranked_[i].predicted_us},
                                        {"reason", verdict_on(ranked_[i])}});
    }
    document["rejected"] = Json::array();
    for (const auto& [config, reason] : rejections()) {
      document["rejected"].push_back({{"config", config}, {"reason", reason}});
    }
    return document;
  }

  /// Of the rejected, it shows one for each reason, unless `every_rejection`.
  [[nodiscard]] std::string text(std::size_t top, bool every_rejection) const {
    const double ridge = intensity_.ridge;
    std::string text = aligned(
        {{"product", summary_of(workload_.problem)},
         {"chip", fmt::format("{}: a peak of {:.0f} TFLOPS over {:.2f} TB/s is a ridge of {:.0f}",
                              chip_->name, intensity_.peak_flops_per_us / 1e6,
                              chip_->memory_bytes_per_us / 1e6, ridge)},
         {"intensity", std::to_string(intensity_.value)},
         {"class",
          fmt::format("{} (small is up to {:.0f}, large from {:.0f}, very_large from {:.0f})",
                      name_of(intensity_.size_class), std::floor(cut_offs_.small * ridge),
                      std::ceil(cut_offs_.large * ridge), std::ceil(cut_offs_.very_large * ridge))},
         {"bound", fmt::format("{}: the arithmetic takes at least {:.2f} us, and memory {:.2f} us",
                               bound(), compute_us(), memory_us())},
         {"mma", instruction() + why_instruction()},
         {"config", to_string(choice().config)}});

    Table table = {{"rank", "predicted us", "why", "config"}};
    for (std::size_t i = 0; i < std::min(top, ranked_.size()); ++i) {
      table.push_back({std::to_string(i + 1), fmt::format("{:.2f}", ranked_[i].predicted_us),
                       verdict_on(ranked_[i]), to_string(ranked_[i].config)});
    }
    text += '\n' + aligned(table);
    if (top < ranked_.size()) text += fmt::format("and {} more: see --all\n", ranked_.size() - top);
    const auto outsider = std::ranges::find(ranked_, Standing::off_menu, &Candidate::standing);
    if (outsider != ranked_.end() && outsider->predicted_us < choice().predicted_us) {
      text += fmt::format("off this weight's menu, the best would take {:.2f} us: {}\n",
                          outsider->predicted_us, to_string(outsider->config));
    }
    const std::vector<Rejection> rejected = rejections();
    if (rejected.empty()) return text;
    return text + '\n' + aligned(every_rejection ? one_by_one(rejected) : by_reason(rejected));
  }

 private:
  [[nodiscard]] double compute_us() const { return flops_ / intensity_.peak_flops_per_us; }
  [[nodiscard]] double memory_us() const { return bytes_ / chip_->memory_bytes_per_us; }
  [[nodiscard]] const char* bound() const {
    return compute_us() > memory_us() ? "compute" : "memory";
  }
  [[nodiscard]] std::string instruction() const {
    return fmt::format("{}", fmt::join(instruction_shape(choice().config.spec), "x"));
  }

  [[nodiscard]] std::string why_instruction() const {
    if (!choice().config.spec.family().two_shapes) return {};
    if (choice().standing == Standing::tuned) return ", as tuned";
    if (choice().standing == Standing::other_instruction)
      return ", since no kernel on the one that this size calls for is allowed and safe from "
             "spills";
    if (!intensity_.wants_wide_instruction)
      return ": the wide one pays only on the largest products";
    if (intensity_.size_class == SizeClass::very_large)
      return ", the wide one, since it is very_large";
    return fmt::format(
        ", the wide one: a cube with as much work has intensity {:.0f}, so is very_large",
        intensity_.of_cube);
  }

  [[nodiscard]] std::string verdict_on(const Candidate& candidate) const {
    if (&candidate == &choice())
      return candidate.standing == Standing::tuned ? "chosen by the tuning file" : "chosen";
    if (choice().standing == Standing::tuned) return "the tuning file has another";
    if (candidate.standing == Standing::other_pipeline) return "specialized can run";
    if (candidate.standing == Standing::off_menu) return "not on this weight's menu";
    if (candidate.standing != choice().standing)
      return strains_amd_compiler(candidate.config.spec) ? "it may spill" : "the other instruction";
    if (candidate.predicted_us == choice().predicted_us) return "no faster";
    return fmt::format("{:.1f}% slower",
                       100 * (candidate.predicted_us / choice().predicted_us - 1));
  }

  [[nodiscard]] std::vector<Rejection> rejections() const {
    return rejected_configs(workload_.problem, *chip_, request_, workload_.limits);
  }

  Workload workload_;
  const Chip* chip_;
  std::string request_;
  CutOffs cut_offs_;
  Intensity intensity_;
  double flops_, bytes_;
  std::vector<Candidate> ranked_;
};

}  // namespace gemmloom::tools
