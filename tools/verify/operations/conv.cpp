// A convolution's fields, tensors, calls and references.
#include "support/text.hpp"
#include "verify/operations/given.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

/// The three tensors of a convolution. Each is the result of one of its operations.
struct Conv {
  enum Which : std::size_t { x, weight, y };
  std::array<TensorSizes, 3> shapes;
  Convolution settings;
  bool channels_last = true;

  explicit Conv(const Given& given) {
    const auto sizes = [&](const char* name) { return Given::sizes_of(given.text(name), name); };
    settings = {sizes("stride"), sizes("padding"), sizes("dilation"), given.size("conv_groups")};
    const int64_t channels = given.size("channels");
    if (settings.groups == 0 || channels % settings.groups != 0)
      fail("conv_groups is {}, which does not divide the {} channels", settings.groups, channels);
    shapes[x] = {given.size("batch"), channels};
    for (const std::string axis : {"depth", "height", "width"}) {
      if (given.fields.contains(axis) || shapes[x].size() > 2 || axis == "width") {
        shapes[x].push_back(given.size(axis));
      }
    }
    shapes[weight] = sizes("kernel");
    if (shapes[weight].size() == 1) shapes[weight].resize(axes(), shapes[weight][0]);
    shapes[weight].insert(shapes[weight].begin(),
                          {given.size("filters"), channels / settings.groups});
    shapes[y] = conv_shape(shapes[x], shapes[weight], settings);
    for (TensorSizes* values : {&settings.stride, &settings.padding, &settings.dilation}) {
      values->resize(axes(), int64_t{values->front()});
    }
    const std::string order = word(given.fields, "channel_order", "last");
    require_one_of(order, {"last", "first"}, "channel_order");
    channels_last = order == "last";
  }

  [[nodiscard]] std::size_t axes() const { return shapes[x].size() - 2; }
  [[nodiscard]] TensorSizes spatial(Which of) const {
    return {shapes.at(of).begin() + 2, shapes.at(of).end()};
  }

  [[nodiscard]] Tensor tensor(const View& memory, Which of) const {
    const TensorSizes& shape = shapes.at(of);
    TensorSizes strides = dense_strides(shape);
    if (channels_last) {
      for (int64_t& stride : std::span(strides).subspan(2)) stride *= shape[1];
      strides[1] = 1;
    }
    return {memory.data, memory.dtype, shape, strides};
  }

  /// A tensor as a batch of positions x channels.
  [[nodiscard]] plain::Matrix matrices(const View& memory, Which of) const {
    const int64_t positions = count_of(shapes.at(of), 2);
    const int64_t channels = shapes.at(of)[1];
    return {memory.data,
            format_of(memory.dtype),
            shapes.at(of)[0],
            positions,
            channels,
            positions * channels,
            channels_last ? channels : 1,
            channels_last ? 1 : positions};
  }

  /// The position in x that an output's tap reads, or -1 for padding.
  [[nodiscard]] int64_t input_at(const TensorSizes& output, const TensorSizes& tap) const {
    int64_t position = 0;
    for (std::size_t i = 0; i < axes(); ++i) {
      const int64_t at =
          output[i] * settings.stride[i] + tap[i] * settings.dilation[i] - settings.padding[i];
      if (at < 0 || at >= shapes[x][i + 2]) return -1;
      position = position * shapes[x][i + 2] + at;
    }
    return position;
  }

  /// The position in y whose tap reads `input`, or -1 if there is none.
  [[nodiscard]] int64_t output_at(const TensorSizes& input, const TensorSizes& tap) const {
    int64_t position = 0;
    for (std::size_t i = 0; i < axes(); ++i) {
      const int64_t reach = input[i] + settings.padding[i] - tap[i] * settings.dilation[i];
      const int64_t at = reach / settings.stride[i];
      if (reach < 0 || reach % settings.stride[i] != 0 || at >= shapes[y][i + 2]) return -1;
      position = position * shapes[y][i + 2] + at;
    }
    return position;
  }

  /// The factors, in the order of the library's arguments.
  static std::array<Which, 2> factors_of(Which result) {
    return {result == y ? x : y, result == weight ? x : weight};
  }

  [[nodiscard]] double sum(const Stage& stage, Which result, int64_t element) const {
    const plain::Matrix first = matrices(stage.array(0), factors_of(result)[0]);
    const plain::Matrix second = matrices(stage.array(1), factors_of(result)[1]);
    const TensorSizes& shape = shapes.at(result);
    const int64_t column = element % shape[1];
    const int64_t matrix = element / shape[1] / count_of(shape, 2);
    const TensorSizes at = index_of(element / shape[1], spatial(result));
    const int64_t channels = shapes[weight][1];
    const int64_t filters = shapes[weight][0] / settings.groups;
    const TensorSizes walked = spatial(result == weight ? y : weight);
    TensorSizes index(axes());
    double total = 0;
    for (int64_t i = 0, end = count_of(walked); i < end; ++i, advance(index, walked)) {
      const int64_t position = result == y   ? input_at(at, index)
                               : result == x ? output_at(at, index)
                                             : input_at(index, at);
      if (position < 0) continue;
      for (int64_t j = 0; result == y && j < channels; ++j) {
        total += first.load(matrix, position, column / filters * channels + j) *
                 second.load(column, i, j);
      }
      for (int64_t j = 0; result == x && j < filters; ++j) {
        const int64_t filter = column / channels * filters + j;
        total += first.load(matrix, position, filter) * second.load(filter, i, column % channels);
      }
      for (int64_t j = 0; result == weight && j < shapes[x][0]; ++j) {
        total += first.load(j, i, matrix) *
                 second.load(j, position, matrix / filters * channels + column);
      }
    }
    return total;
  }
};

Operation parse_towards(const Fields& fields, Conv::Which which) {
  const std::string shared =
      which == Conv::y ? "out_dtype alpha bias activation residual" : "out_dtype alpha";
  const Given given(fields,
                    "batch depth height width channels filters kernel stride padding dilation "
                    "conv_groups channel_order " +
                        shared,
                    {{"batch", "1"},
                     {"stride", "1"},
                     {"padding", "0"},
                     {"dilation", "1"},
                     {"conv_groups", "1"},
                     {"channel_order", "last"}});
  const Conv conv(given);
  const auto& [x, weight, y] = conv.shapes;
  const TensorSizes& shape = conv.shapes.at(which);
  const Workload result = given.product(
      count_of(shape, 2), shape[1], 0, shared,
      {{"batch", std::to_string(shape[0])}, {"layout", conv.channels_last ? "rcr" : "rcc"}});

  std::string what = fmt::format("{} * {},", fmt::join(x, "x"), fmt::join(weight, "x"));
  for (const std::string name : {"stride", "padding", "dilation", "conv_groups"}) {
    const std::string& text = given.text(name);
    if (text != (name == "padding" ? "0" : "1")) what += fmt::format(" {} {},", name, text);
  }
  Operation operation =
      named(given, conv.channels_last ? what : what + " channels first,", result.problem);
  operation.multiply_adds =
      static_cast<double>(count_of(y)) * static_cast<double>(count_of(weight, 1));
  operation.terms = which == Conv::y   ? count_of(weight, 1)
                    : which == Conv::x ? weight[0] / conv.settings.groups * count_of(weight, 2)
                                       : y[0] * count_of(y, 2);
  operation.parts = {result};
  const std::array<Conv::Which, 2> factors = Conv::factors_of(which);
  for (const Conv::Which factor : factors) {
    operation.arrays.push_back({result.problem.input, count_of(conv.shapes.at(factor))});
  }
  operation.bind = [=](Program& program, const Stage& stage, int set, Options options) {
    const Tensor first = conv.tensor(stage.array(0, set), factors[0]);
    const Tensor second = conv.tensor(stage.array(1, set), factors[1]);
    const auto own = [&](Role role) { return conv.tensor(stage.result().view(role, set), which); };
    options.alpha = result.alpha;
    if (which != Conv::y) {
      const auto call = which == Conv::x ? add_conv_input_grad : add_conv_weight_grad;
      return call(program, first, second, own(Role::d), conv.settings, options);
    }
    options.bias = stage.result().view(Role::bias, set);
    options.bias.batch = 1;
    options.activation = result.problem.activation;
    add_conv(program, first, second, own(Role::d), conv.settings, options,
             result.problem.has_residual ? own(Role::residual) : Tensor{});
  };
  operation.reference = [=](const Stage& stage, int64_t element) {
    return std::vector<Sum>{{conv.sum(stage, which, element)}};
  };
  return operation;
}

}  // namespace

Operation parse_conv(const Fields& fields) { return parse_towards(fields, Conv::y); }
Operation parse_conv_input_grad(const Fields& fields) { return parse_towards(fields, Conv::x); }
Operation parse_conv_weight_grad(const Fields& fields) {
  return parse_towards(fields, Conv::weight);
}

}  // namespace gemmloom::tools
