// A convolution and its gradients, as GEMMs whose A is a fold of the images.
#include "operations/tensors.hpp"
#include "problem/expression.hpp"

namespace gemmloom {
namespace {

using Axes = std::vector<Fold::Axis>;

/// With fewer positions in an image, a GEMM for each would leave most of its tiles empty.
constexpr int64_t least_positions_of_a_batched_image = 64;

int64_t setting(const TensorSizes& values, std::string_view name, int64_t least, std::size_t axis,
                std::size_t axes) {
  if (values.size() != 1 && values.size() != axes)
    refuse("the {} has {} values: give one, or one for each of the {} spatial dimensions", name,
           values.size(), axes);
  const int64_t value = values[values.size() == 1 ? 0 : axis];
  if (value < least || value > Fold::max_reach)
    refuse("the {} is {}: it must be from {} to 2^28", name, value, least);
  return value;
}

void check_channels(const TensorSizes& x, const TensorSizes& weight, int64_t groups) {
  if (groups < 1 || groups > max_extent)
    refuse("groups is {}: it must be from 1 to {}", groups, max_extent);
  if (weight[0] % groups != 0)
    refuse("the weight has {} filters, which {} groups cannot share", weight[0], groups);
  if (x[1] != weight[1] * groups)
    refuse("the input has {} channels, but a weight of the shape {} with groups = {} needs {}",
           x[1], shape_text(weight), groups, weight[1] * groups);
}

/// The forward convolution's axes, with no strides.
Axes axes_of(const TensorSizes& x, const TensorSizes& weight, const Convolution& convolution) {
  check_sizes(x, "the input");
  check_sizes(weight, "the weight");
  if (x.size() < 3 || x.size() > 2 + Fold::max_axes || weight.size() != x.size())
    refuse(
        "the input has the shape {} and the weight {}: they must be (batch, channels, ...) and "
        "(filters, channels of a group, ...), with the same 1 to 3 spatial dimensions",
        shape_text(x), shape_text(weight));
  check_channels(x, weight, convolution.groups);
  Axes axes(x.size() - 2);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Fold::Axis& axis = axes[i];
    axis = {.taps = weight[i + 2],
            .extent = x[i + 2],
            .start = -setting(convolution.padding, "padding", 0, i, axes.size()),
            .step = setting(convolution.stride, "stride", 1, i, axes.size()),
            .dilation = setting(convolution.dilation, "dilation", 1, i, axes.size())};
    if (axis.taps == 0 || axis.extent == 0)
      refuse("the input has the shape {} and the weight {}: no spatial size can be 0",
             shape_text(x), shape_text(weight));
    const int64_t window = (axis.taps - 1) * axis.dilation + 1;
    int64_t padded = axis.extent - 2 * axis.start;
    if (convolution.same_padding) {
      if (axis.start != 0 || axis.step != 1)
        refuse("padding that keeps the input's sizes needs a stride of 1, and no other padding");
      axis.start = -((window - 1) / 2);
      padded += window - 1;
    }
    if (window > padded)
      refuse(
          "in spatial dimension {}, the filter spans {} with its dilation, but the input is only "
          "{} with its padding",
          i, window, padded);
    axis.outputs = (padded - window) / axis.step + 1;
  }
  return axes;
}

TensorSizes result_shape(const TensorSizes& x, const TensorSizes& weight, const Axes& axes) {
  TensorSizes shape{x[0], weight[0]};
  for (const Fold::Axis& axis : axes) shape.push_back(axis.outputs);
  check_sizes(shape, "the result");
  return shape;
}

/// The axes of a gradient, whose `dy` must have the result's shape.
Axes axes_of(const TensorSizes& x, const TensorSizes& weight, const Convolution& convolution,
             const TensorSizes& dy) {
  Axes axes = axes_of(x, weight, convolution);
  if (const TensorSizes shape = result_shape(x, weight, axes); dy != shape)
    refuse("dy has the shape {}, but this convolution's result has {}", shape_text(dy),
           shape_text(shape));
  return axes;
}

ConstTensor exchanged(ConstTensor tensor, std::size_t i, std::size_t j) {
  std::swap(tensor.shape[i], tensor.shape[j]);
  std::swap(tensor.strides[i], tensor.strides[j]);
  return tensor;
}

/// Gives (groups, images or filters, spatial sizes, channels). Groups are cut from dimension `cut`.
ConstTensor by_groups(ConstTensor tensor, std::size_t cut, int64_t groups) {
  tensor.shape[cut] /= groups;
  const int64_t stride = groups > 1 ? tensor.shape[cut] * tensor.strides[cut] : 0;
  for (TensorSizes* sizes : {&tensor.shape, &tensor.strides})
    std::rotate(sizes->begin() + 1, sizes->begin() + 2, sizes->end());
  tensor.shape.insert(tensor.shape.begin(), groups);
  tensor.strides.insert(tensor.strides.begin(), stride);
  return tensor;
}

TensorSizes with_channels(TensorSizes shape, int64_t channels) {
  shape.back() = channels;
  return shape;
}

/// A tensor's matrices, if a GEMM can use them where they lie, with so many channels.
std::optional<ConstView> in_place(const ConstTensor& tensor, std::size_t column_rank,
                                  int64_t channels) {
  const std::optional<ConstView> view = as_matrices(tensor, column_rank);
  return view && has_lines(*view) && tensor.shape.back() == channels ? view : std::nullopt;
}

ConstTensor add_copy(Program& program, const ConstTensor& tensor, std::size_t line_rank,
                     int64_t channels) {
  ConstTensor copy =
      reserve_tensor(program, tensor.dtype, with_channels(tensor.shape, channels), line_rank);
  add_permute(program, tensor, copy);
  return copy;
}

/// A factor's matrices: its own, or a copy's, whose further channels are zeros.
ConstView factor(Program& program, const ConstTensor& tensor, std::size_t column_rank,
                 int64_t channels) {
  if (const auto view = in_place(tensor, column_rank, channels)) return *view;
  return as_matrices(add_copy(program, tensor, column_rank, channels), column_rank).value();
}

/// Where a GEMM writes a result: in place, or in the workspace until `deliver`.
class Destination {
 public:
  Destination(Program& program, ConstTensor tensor, std::size_t column_rank, int64_t channels)
      : tensor_(std::move(tensor)) {
    if (!in_place(tensor_, column_rank, channels))
      staged_ = reserve_tensor(program, tensor_.dtype, with_channels(tensor_.shape, channels));
    view_ = as_matrices(staged_ ? *staged_ : tensor_, column_rank).value();
  }

  [[nodiscard]] const ConstView& matrices() const { return view_; }
  void deliver(Program& program) const {
    if (staged_) add_permute(program, *staged_, tensor_);
  }

 private:
  ConstTensor tensor_;
  std::optional<ConstTensor> staged_;
  ConstView view_;
};

int64_t whole_vectors(int64_t channels, DType dtype) {
  return round_up<int64_t>(channels, detail::vector_bytes / element_bytes(dtype));
}

/// Whether each output reads just one element, which is never padding.
bool picks_one(const Fold::Axis& axis) {
  return axis.taps == 1 && axis.start == 0 && (axis.outputs - 1) * axis.step < axis.extent;
}

/// Each axis costs the loader registers, so one that picks_one joins the one before it if it can.
Fold fold_of(const ConstTensor& images, const Axes& axes) {
  Fold fold{{}, images.shape[1], images.strides[1], images.shape.back()};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Fold::Axis axis = axes[i];
    axis.stride = images.strides[i + 2];
    const int64_t whole = axis.extent * axis.stride;
    if (picks_one(axis) && axis.extent == 1) continue;
    if (picks_one(axis) && !fold.present() && (fold.images == 1 || fold.image_stride == whole)) {
      fold.images *= axis.extent;
      fold.image_stride = axis.stride;
    } else if (picks_one(axis) && fold.present() && picks_one(fold.axes.back()) &&
               fold.axes.back().stride == whole) {
      fold.axes.back().extent = fold.axes.back().outputs *= axis.extent;
      fold.axes.back().stride = axis.stride;
    } else {
      fold.axes.push_back(axis);
    }
  }
  return fold;
}

/// The matrices of positions x features. With no axes in the fold, they are plain ones.
class Patches {
 public:
  /// `images` is (GEMM's batch, images, spatial sizes, channels).
  Patches(Program& program, ConstTensor images, Axes axes) : channels_(images.shape.back()) {
    const bool empty = element_count(images.shape) == 0;
    int64_t taps = 1;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      Fold::Axis& axis = axes[i];
      taps *= axis.taps;
      if (!picks_one(axis) && !empty) continue;
      images.shape[i + 2] = axis.outputs;
      images.strides[i + 2] *= axis.outputs > 1 ? axis.step : 0;
      axis = {.outputs = axis.outputs, .extent = axis.outputs};
    }
    if (empty) images.shape.back() *= taps;
    const auto first = [&] {
      return ConstView{.data = images.data,
                       .dtype = images.dtype,
                       .batch = images.shape[0],
                       .batch_stride = images.strides[0]};
    };
    const bool pointwise = std::ranges::all_of(axes, picks_one);
    if (!pointwise || !in_place(images, 1, images.shape.back())) fold_ = fold_of(images, axes);
    const bool foldable = images.strides.back() == 1 && why_not_fold(fold_, first()) == nullptr;
    if (pointwise && !foldable) {
      fold_ = {};
      view_ = factor(program, images, 1, images.shape.back());
      return;
    }
    if (!foldable) {
      channels_ = whole_vectors(channels_, images.dtype);
      images = add_copy(program, images, 1, channels_);
      fold_ = fold_of(images, axes);
    }
    view_ = first();
  }

  /// Of one tap, with any padding.
  [[nodiscard]] int64_t channels() const { return channels_; }

  void transpose() {
    fold_.transposed = true;
    view_ = transposed(view_);
  }

  void add_product(Program& program, const ConstView& b, const View& d, const Options& options,
                   std::vector<ScatterAxis> scatter = {}) const {
    Problem problem =
        fold_.present() ? describe(fold_, view_, b, d, options) : describe(view_, b, d, options);
    problem.scatter = std::move(scatter);
    program.add_product(problem, operands_of(view_, b, d, options), options);
  }

 private:
  int64_t channels_;
  Fold fold_;
  ConstView view_;
};

/// A matrix of positions x filters, either of which may be 1, cut up as D's batch is.
ConstView cut_like(ConstView view, const ConstView& d, bool by_images) {
  int64_t& side = by_images ? view.rows : view.columns;
  if (side == 1) return view;
  side /= d.batch;
  view.batch = d.batch;
  view.batch_stride = side * (by_images ? view.row_stride : view.column_stride);
  return view;
}

/// The forward convolution, or the input's gradient. The tensors are by_groups.
void add_filtering(Program& program, ConstTensor images, const ConstTensor& filters,
                   ConstTensor result, std::optional<ConstTensor> residual, const Axes& axes,
                   Options options) {
  if (element_count(result.shape) == 0) return;
  const int64_t columns = result.shape.back();
  // A result with its channels first is a batch of column-major matrices.
  const bool by_images =
      result.shape[0] == 1 && !in_place(result, 1, columns) &&
      in_place(exchanged(result, 0, 1), 1, columns) &&
      element_count(result.shape) / result.shape[1] / columns >= least_positions_of_a_batched_image;
  if (by_images) {
    images = exchanged(images, 0, 1);
    result = exchanged(result, 0, 1);
    if (residual) residual = exchanged(*residual, 0, 1);
  }
  const Patches patches(program, std::move(images), axes);
  const ConstView b = transposed(factor(program, filters, axes.size() + 1, patches.channels()));
  const Destination destination(program, std::move(result), 1, columns);
  const ConstView& d = destination.matrices();
  if (residual) {
    if (!as_matrices(*residual, 1)) residual = add_copy(program, *residual, 0, columns);
    options.residual = as_matrices(*residual, 1).value();
  }
  if (options.bias.rows != 0) options.bias = cut_like(options.bias, d, by_images);
  for (Epilogue::Tensor& tensor : options.epilogue.tensors)
    tensor.view = cut_like(tensor.view, d, by_images);
  patches.add_product(program, b, writable(d), options);
  destination.deliver(program);
}

/// Along one axis of an input's gradient, the elements that lie a stride apart. The same taps reach
/// them all, so they are a convolution with no stride.
struct Phase {
  int64_t first, stride, first_tap, tap_step;
  Fold::Axis axis;
};

/// Those that any tap of the forward convolution's axis reaches.
std::vector<Phase> phases_of(const Fold::Axis& axis) {
  const int64_t tap_step = axis.step / std::gcd(axis.step, axis.dilation);
  std::vector<Phase> phases;
  for (int64_t tap = 0; tap < std::min(tap_step, axis.taps); ++tap) {
    const int64_t reach = axis.start + tap * axis.dilation;
    const int64_t first = (reach % axis.step + axis.step) % axis.step;
    if (first >= axis.extent) continue;
    phases.push_back({first,
                      axis.step,
                      tap,
                      tap_step,
                      {.outputs = ceil_div(axis.extent - first, axis.step),
                       .taps = ceil_div(axis.taps - tap, tap_step),
                       .extent = axis.outputs,
                       .start = (first - reach) / axis.step,
                       .dilation = -axis.dilation * tap_step / axis.step}});
  }
  return phases;
}

const void* further(const void* first, int64_t elements, DType dtype) {
  return static_cast<const std::byte*>(first) + elements * element_bytes(dtype);
}

/// One phase on each axis, as a product that scatters its rows among the gradient's.
struct PhaseProduct {
  Patches patches;
  ConstView b, d;
  std::vector<ScatterAxis> scatter;
};

/// Adds the copies that it needs.
PhaseProduct prepare_phase(Program& program, const ConstTensor& dy, ConstTensor filters,
                           ConstView d, const TensorSizes& dx, const std::vector<Phase>& phases) {
  Axes axes;
  std::vector<ScatterAxis> scatter;
  int64_t pitch = 1;
  const auto add_axis = [&](int64_t count, int64_t step) {
    d.rows *= count;
    if (count == 1) return;
    if (scatter.empty() || scatter.back().count * scatter.back().step != step)
      scatter.push_back({1, step});
    scatter.back().count *= count;
  };
  d.rows = 1;
  for (std::size_t i = phases.size(); i-- > 0; pitch *= dx[i + 2]) {
    const Phase& phase = phases[i];
    axes.insert(axes.begin(), phase.axis);
    filters.data = further(filters.data, phase.first_tap * filters.strides[i + 2], filters.dtype);
    filters.shape[i + 2] = phase.axis.taps;
    filters.strides[i + 2] *= phase.axis.taps > 1 ? phase.tap_step : 1;
    d.data = further(d.data, phase.first * pitch * d.row_stride, d.dtype);
    add_axis(phase.axis.outputs, phase.stride * pitch);
  }
  add_axis(dx[1], pitch);
  const Patches patches(program, dy, axes);
  const ConstView b = transposed(factor(program, filters, axes.size() + 1, patches.channels()));
  return {patches, b, d, scatter};
}

/// The input's gradient, by_groups. Each tap is multiplied once, and never by the zeros that a
/// stride leaves between outputs.
void add_spreading(Program& program, ConstTensor dy, const ConstTensor& filters,
                   const ConstTensor& dx, const Axes& axes, const Options& options) {
  if (element_count(dx.shape) == 0) return;
  std::vector<std::vector<Phase>> all{{}};
  bool has_gaps = false;
  for (const Fold::Axis& axis : axes) {
    const std::vector<Phase> phases = phases_of(axis);
    has_gaps |= std::ssize(phases) < std::min(axis.step, axis.extent);
    for (const std::vector<Phase>& earlier : std::exchange(all, {})) {
      for (const Phase& phase : phases) all.emplace_back(earlier).push_back(phase);
    }
  }
  if (std::ranges::all_of(axes, [](const Fold::Axis& axis) { return axis.step == 1; })) {
    Axes reversed;
    for (const Phase& phase : all[0]) reversed.push_back(phase.axis);
    return add_filtering(program, std::move(dy), filters, dx, std::nullopt, reversed, options);
  }
  const Destination destination(program, dx, 1, dx.shape.back());
  const ConstView& d = destination.matrices();
  if (has_gaps) {  // a product of no terms writes zeros
    add_matmul(program, {nullptr, dy.dtype, d.rows, 0}, {nullptr, dy.dtype, 0, d.columns},
               writable(d), {.max_sms = options.max_sms, .emulator_limit = options.emulator_limit});
  }
  // Else each phase would make this copy.
  const int64_t channels = whole_vectors(dy.shape.back(), dy.dtype);
  if (all.size() > 1 && (dy.strides.back() != 1 || channels != dy.shape.back()))
    dy = add_copy(program, dy, 1, channels);
  std::vector<PhaseProduct> products;
  products.reserve(all.size());
  for (const std::vector<Phase>& phases : all)
    products.push_back(prepare_phase(program, dy, filters, d, dx.shape, phases));
  for (const auto& [patches, b, rows, scatter] : products)
    patches.add_product(program, b, writable(rows), options, scatter);
  destination.deliver(program);
}

void check_epilogue(TensorArguments& arguments, const Options& options) {
  const TensorSizes& y = arguments.result.shape;
  const int64_t positions =
      element_count(with_channels(exchanged(arguments.result, 1, y.size() - 1).shape, 1));
  const auto check = [&](const ConstView& view, const std::string& name, bool fits,
                         const std::string& wanted) {
    if (!fits || view.batch != 1)
      refuse("{} is {}x{} with a batch of {}, but must be one matrix of {}", name, view.rows,
             view.columns, view.batch, wanted);
    arguments.input(
        {{view.data, view.dtype, {view.rows, view.columns}, {view.row_stride, view.column_stride}},
         name});
  };
  if (const ConstView& bias = options.bias; bias.rows != 0) {
    check(bias, "the bias", bias.rows == 1 && bias.columns == y[1], fmt::format("1x{}", y[1]));
  }
  const Expression expression(options.epilogue, false);
  if (expression.reads("row") || expression.reads("column"))
    refuse("a convolution's expression has no row or column");
  for (const auto& [name, view] : options.epilogue.tensors) {
    check(view, fmt::format("the epilogue's tensor '{}'", name),
          (view.rows == 1 || view.rows == positions) && (view.columns == 1 || view.columns == y[1]),
          fmt::format("{} positions x {} filters, or 1 on either side", positions, y[1]));
  }
}

}  // namespace

TensorSizes conv_shape(const TensorSizes& x, const TensorSizes& weight,
                       const Convolution& convolution) {
  return result_shape(x, weight, axes_of(x, weight, convolution));
}

void add_conv(Program& program, const ConstTensor& x, const ConstTensor& weight, const Tensor& y,
              const Convolution& convolution, const Options& options, const ConstTensor& residual) {
  refuse_tensor_options("a convolution", options, {"alpha", "bias", "activation", "epilogue"});
  const Axes axes = axes_of(x.shape, weight.shape, convolution);
  const int64_t groups = convolution.groups;
  TensorArguments arguments(program, {x, "the input"}, {weight, "the weight"}, {y, "the result"},
                            result_shape(x.shape, weight.shape, axes));
  check_epilogue(arguments, options);
  std::optional<ConstTensor> added;
  if (!residual.shape.empty())
    added = by_groups(arguments.addend({residual, "the residual"}), 1, groups);
  add_filtering(program, by_groups(arguments.left, 1, groups),
                by_groups(arguments.right, 0, groups), by_groups(arguments.result, 1, groups),
                std::move(added), axes, options);
}

void add_conv_input_grad(Program& program, const ConstTensor& dy, const ConstTensor& weight,
                         const Tensor& dx, const Convolution& convolution, const Options& options) {
  refuse_tensor_options("a convolution's gradient", options, {"alpha"});
  const Axes axes = axes_of(dx.shape, weight.shape, convolution, dy.shape);
  const int64_t groups = convolution.groups;
  const TensorArguments arguments(program, {dy, "dy"}, {weight, "the weight"}, {dx, "the result"},
                                  dx.shape);
  add_spreading(program, by_groups(arguments.left, 1, groups),
                exchanged(by_groups(arguments.right, 0, groups), 1, axes.size() + 2),
                by_groups(arguments.result, 1, groups), axes, options);
}

void add_conv_weight_grad(Program& program, const ConstTensor& dy, const ConstTensor& x,
                          const Tensor& dw, const Convolution& convolution,
                          const Options& options) {
  refuse_tensor_options("a convolution's gradient", options, {"alpha"});
  const Axes axes = axes_of(x.shape, dw.shape, convolution, dy.shape);
  const int64_t groups = convolution.groups;
  const TensorArguments arguments(program, {dy, "dy"}, {x, "the input"}, {dw, "the result"},
                                  dw.shape);
  if (element_count(dw.shape) == 0) return;
  Patches patches(program, by_groups(arguments.right, 1, groups), axes);
  patches.transpose();
  const ConstView b =
      factor(program, by_groups(arguments.left, 1, groups), 1, dw.shape[0] / groups);
  const Destination destination(program, by_groups(arguments.result, 0, groups), axes.size() + 1,
                                patches.channels());
  patches.add_product(program, b, writable(transposed(destination.matrices())), options);
  destination.deliver(program);
}

}  // namespace gemmloom
