// Why one GEMM gets its configuration.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "select/selector.hpp"

namespace gemmloom::tools {

class Explanation {
 public:
  Explanation(const Workload& workload, const Chip& chip, const std::string& request,
              const Tuning& tuning);

  [[nodiscard]] const Candidate& choice() const { return ranked_.front(); }
  [[nodiscard]] const Intensity& intensity() const { return intensity_; }
  [[nodiscard]] double flops() const { return flops_; }
  [[nodiscard]] double bytes() const { return bytes_; }

  /// The figures and the choice.
  [[nodiscard]] Json brief() const;
  /// Those, the `top` candidates and every rejected one.
  [[nodiscard]] Json document(std::size_t top) const;
  /// Of the rejected, it shows one for each reason, unless `every_rejection`.
  [[nodiscard]] std::string text(std::size_t top, bool every_rejection) const;

 private:
  [[nodiscard]] double compute_us() const { return flops_ / intensity_.peak_flops_per_us; }
  [[nodiscard]] double memory_us() const { return bytes_ / chip_->memory_bytes_per_us; }
  [[nodiscard]] const char* bound() const;
  [[nodiscard]] std::string instruction() const;
  [[nodiscard]] std::string why_instruction() const;
  [[nodiscard]] std::string verdict_on(const Candidate& candidate) const;
  [[nodiscard]] std::vector<Rejection> rejections() const;

  Workload workload_;
  const Chip* chip_;
  std::string request_;
  CutOffs cut_offs_;
  Intensity intensity_;
  double flops_, bytes_;
  std::vector<Candidate> ranked_;
};

}  // namespace gemmloom::tools
