// An A that is the patches of images.
#include "problem/problem.hpp"

namespace gemmloom {

int64_t Fold::positions() const {
  int64_t count = images;
  for (const Axis& axis : axes) count *= axis.outputs;
  return count;
}

int64_t Fold::features() const {
  int64_t count = channels;
  for (const Axis& axis : axes) count *= axis.taps;
  return count;
}

int64_t Fold::span() const {
  int64_t span = (images - 1) * image_stride + channels;
  for (const Axis& axis : axes) {
    if (axis.extent == 0) return 0;
    span += (axis.extent - 1) * axis.stride;
  }
  return images == 0 || channels == 0 ? 0 : span;
}

const char* why_not_fold(const Fold& fold, const ConstView& a) {
  if (!is_float(a.dtype)) return "only floats can be folded";
  if (fold.axes.empty() || fold.axes.size() > Fold::max_axes) return "a fold has 1 to 3 axes";
  const int size = element_bytes(a.dtype);
  const auto whole = [&](int64_t count, int64_t stride) {
    return count <= 1 || (stride >= 0 && stride * size % 16 == 0);
  };
  bool vectors = reinterpret_cast<std::uintptr_t>(a.data) % 16 == 0 && whole(2, fold.channels) &&
                 whole(fold.images, fold.image_stride) && whole(a.batch, a.batch_stride);
  auto positions = static_cast<double>(fold.images);
  auto features = static_cast<double>(fold.channels);
  for (const Fold::Axis& axis : fold.axes) {
    vectors = vectors && whole(axis.extent, axis.stride);
    positions *= static_cast<double>(axis.outputs);
    features *= static_cast<double>(axis.taps);
    const auto far = [](int64_t count, int64_t step) {
      return std::abs(static_cast<double>(count) * static_cast<double>(step)) > Fold::max_reach;
    };
    if (far(axis.outputs, axis.step) || far(axis.taps, axis.dilation) || far(1, axis.start) ||
        far(axis.extent, 1)) {
      return "a spatial size, with its stride, padding or dilation, is past 2^28";
    }
  }
  if (std::max(positions, features) > max_extent) return "a side of the product is past 2^31";
  if (fold.span() * size > Fold::max_span) return "the images span more than 32 GiB";
  return vectors ? nullptr : "the channels are not whole, aligned 16-byte vectors";
}

Problem describe(const Fold& fold, ConstView a, const ConstView& b, const View& d,
                 const Options& options) {
  if (const char* reason = why_not_fold(fold, a)) throw InvalidArgument(reason);
  if (options.groups.kind != Grouping::none || options.a_rows.rows != 0)
    refuse("a folded product takes no groups or a_rows");
  // Its strides say only which way its vectors run.
  a.rows = fold.transposed ? fold.features() : fold.positions();
  a.columns = fold.transposed ? fold.positions() : fold.features();
  a.row_stride = fold.transposed ? 1 : fold.features();
  a.column_stride = fold.transposed ? fold.features() : 1;
  Problem problem = describe(a, b, d, options);
  problem.fold = fold;
  return problem;
}

}  // namespace gemmloom
