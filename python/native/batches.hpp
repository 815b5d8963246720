// The batched products that arrays of any rank come to.
#pragma once

#include "array_set.hpp"

namespace gemmloom::python {

/// A role that the call lacks has a view with no rows.
using Views = ByRole<View>;

/// A single row or column gets the stride that a packed matrix has, so that equal layouts are
/// equal.
View as_packed(View view);

/// Cuts a product whose shapes are checked, and whose result is not empty, into as few batched
/// products as its strides allow. With no B it cuts a conversion of A to D.
class Batches {
 public:
  /// With `linear`, B is a weight of N x K. `arrays` must outlive this.
  Batches(const ArraySet& arrays, bool linear);

  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] Views operator[](std::int64_t index) const;
  /// Those of A or of B.
  [[nodiscard]] Scales scales(const Views& views, Role factor) const;
  [[nodiscard]] OutputScales output_scales(const Views& views, ScaleRule rule) const;

 private:
  /// A dimension of the result, and each array's stride along it.
  struct Axis {
    std::int64_t extent = 1;
    ByRole<std::int64_t> strides;

    /// Runs on through `outer`, if every array allows it.
    bool absorb(const Axis& outer);
  };

  [[nodiscard]] Axis axis(int index) const;
  [[nodiscard]] bool could_be_rows(const Axis& axis) const;
  [[nodiscard]] View view(Role role, const Axis& m, const Axis& batch) const;

  const ArraySet& arrays_;
  bool linear_;
  int batched_;  // how many of D's dimensions come before its rows
  Views first_;
  PerDimension<Axis> outer_;
};

}  // namespace gemmloom::python
