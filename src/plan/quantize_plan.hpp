// The launches that turn a matrix into codes and scales.
#pragma once

#include "gemmloom/kernel/core/quantizing.hpp"
#include "plan/operand.hpp"

namespace gemmloom {

/// The scales of a matrix that is being quantised, or of its transpose. They have no address yet.
detail::BlockScales block_scales(const ScaleGrid& grid, int64_t batch, bool transposed);

/// Whether codes lie down their matrix's columns. Here 4-bit codes count as elements.
bool codes_run_down(const Matrix& codes, DType dtype);

/// One launch where a workgroup can hold a block, or scales are given. Else some launches measure
/// the blocks first. It is cheap to make, and needs no device.
class QuantizePlan {
 public:
  struct Pointers {
    const void* x;
    void *codes, *scales, *workspace, *outer = nullptr;
  };

  /// Both matrices have the same shape and batch, which are not empty.
  QuantizePlan(const Matrix& x, DType input, const Matrix& codes, DType code,
               const ScaleGrid& scales, ScaleRule rule);

  [[nodiscard]] int64_t workspace_bytes() const { return workspace_bytes_; }
  /// In launch order.
  [[nodiscard]] std::vector<detail::QuantizeSpec> kernels() const;

  /// Calls `add(kernel, workgroups, params)` for each, where `params` takes the Pointers. Fewer
  /// workgroups will do as well.
  template <class Add>
  void for_each_step(const Add& add) const {
    int64_t left_at = -1;  // what the step before wrote
    for (const Measuring& step : measurings_) {
      add(step.kernel, step.workgroups, [step, left_at](const Pointers& at) {
        detail::MeasureParams params = step.params;
        params.x.first = left_at < 0 ? global(at.x) : global(at.workspace) + left_at;
        params.to.first = step.kernel.rule == detail::ScaleRule::none
                              ? global(at.workspace) + step.offset
                              : global(at.scales);
        return params;
      });
      left_at = step.offset;
    }
    add(kernel_, workgroups_, [params = params_, left_at](const Pointers& at) {
      detail::QuantizeParams placed = params;
      placed.x.first = global(at.x);
      placed.codes.first = global(at.codes);
      placed.scales.values.first = global(at.scales);
      placed.largest = global(at.workspace) + left_at;
      placed.outer.first = global(at.outer);
      return placed;
    });
  }

 private:
  struct Measuring {
    detail::QuantizeSpec kernel;
    detail::MeasureParams params;
    int64_t workgroups, offset;  // of what it leaves in the workspace
  };

  /// Gives each block to a team of lanes, if that can be done.
  bool hold_blocks(const Matrix& x);
  void measure(Matrix x, detail::BlockScales scales);
  void lay_tiles(const Matrix& x, const Matrix& codes);

  std::vector<Measuring> measurings_;
  detail::QuantizeSpec kernel_;
  detail::QuantizeParams params_{};
  int64_t workspace_bytes_ = 0, workgroups_ = 0;
};

}  // namespace gemmloom
