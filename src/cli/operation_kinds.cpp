// Each operation's fields, tensors, call and reference.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numeric>

#include "cli/field_values.hpp"
#include "cli/operation.hpp"
#include "cli/scale_fields.hpp"
#include "cli/text.hpp"
#include "cli/verify/inputs.hpp"
#include "cli/verify/tolerance.hpp"
#include "cli/verify/workbench.hpp"
#include "jit/compile.hpp"
#include "operations/operations.hpp"

namespace gemmloom::cli {
namespace {

using std::int64_t;
using std::to_string;

/// The fields of one operation.
class Given {
 public:
  /// `taken` lists the columns that it has besides those of every operation.
  Given(Fields given, std::string_view taken, const Fields& defaults = {})
      : fields(std::move(given)) {
    const std::vector<std::string> names =
        split_list(fmt::format("op dtype precision config max_sms batch_invariant {}", taken), ' ');
    for (const auto& field : fields) {
      if (std::ranges::count(names, field.first) > 0) continue;
      throw Error(fmt::format("{} takes no {}", fields.at("op"), field.first));
    }
    fields.insert(defaults.begin(), defaults.end());
    const DType dtype = parse_formats(fields).a.dtype;
    if (dtype > DType::f64 || is_code(parse_formats(fields).d.dtype)) {
      throw Error(fmt::format("{} needs a dtype and an out_dtype of floats", fields.at("op")));
    }
    fields["dtype"] = name_of(dtype);
  }

  [[nodiscard]] const std::string& text(const std::string& name) const {
    if (!fields.contains(name)) throw Error(fmt::format("{} is missing", name));
    return fields.at(name);
  }

  [[nodiscard]] int64_t size(const std::string& name) const { return size_of(text(name), name); }

  /// "3" or "3x1".
  [[nodiscard]] static TensorSizes sizes_of(std::string_view text, std::string_view name) {
    TensorSizes sizes;
    for (const std::string& part : split_list(lower_case(text), 'x')) {
      sizes.push_back(size_of(part, name));
    }
    return sizes;
  }

  static int64_t size_of(std::string_view text, std::string_view name) {
    const int64_t size = parse_count(text, name);
    if (size > max_extent) throw Error(fmt::format("{} must be at most {}", name, max_extent));
    return size;
  }

  /// A product with these sizes, the fields `own`, and those of the operation that are `kept`.
  [[nodiscard]] Workload product(int64_t m, int64_t n, int64_t k, std::string_view kept,
                                 Fields own = {}) const {
    own.insert({{"m", to_string(m)}, {"n", to_string(n)}, {"k", to_string(k)}});
    for (const std::string& name :
         split_list(fmt::format("dtype precision max_sms batch_invariant {}", kept), ' ')) {
      if (fields.contains(name)) own.emplace(name, fields.at(name));
    }
    return parse_workload(own);
  }

  Fields fields;
};

/// Items may be apart by commas, semicolons or blanks.
std::vector<std::string> items_of(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == ',' || c == ';' || c == '\t' || c == '\n'; }, ' ');
  std::vector<std::string> items = split_list(text, ' ');
  std::erase(items, "");
  return items;
}

int64_t count_of(const TensorSizes& shape, std::size_t from = 0) {
  return std::accumulate(shape.begin() + static_cast<std::ptrdiff_t>(from), shape.end(), int64_t{1},
                         std::multiplies());
}

TensorSizes dense_strides(const TensorSizes& shape) {
  TensorSizes strides;
  for (std::size_t i = 0; i < shape.size(); ++i) strides.push_back(count_of(shape, i + 1));
  return strides;
}

/// Moves `index` to the next element, with the last dimension fastest.
void advance(TensorSizes& index, const TensorSizes& shape) {
  for (std::size_t i = shape.size(); i-- > 0 && ++index[i] == shape[i];) index[i] = 0;
}

TensorSizes index_of(int64_t element, const TensorSizes& shape) {
  TensorSizes index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; element /= shape[i]) index[i] = element % shape[i];
  return index;
}

int64_t dot(const TensorSizes& index, const TensorSizes& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

/// The most that rounding to `dtype` changes a number by, over its size.
double unit_of(DType dtype) {
  if (dtype == DType::f64) return 0x1p-53;
  return std::ldexp(1.0, -1 - plain::floating_of(format_of(dtype)).fraction_bits);
}

/// `what` is followed by the types and what is fused, as `like` has them.
Operation named(const Given& given, const std::string& what, Problem like) {
  like.batch = 1;
  like.grouping = Grouping::none;
  const std::string summary = summary_of(like);
  return {given.fields,
          fmt::format("{} {}{}", given.text("op"), what, summary.substr(summary.find(' '))),
          arithmetic_name(like)};
}

Operation parse_list(const Fields& fields) {
  const std::string shared = "out_dtype layout alpha activation";
  const Given given(fields, "sizes " + shared);
  std::vector<Workload> parts;
  for (const std::string& item : items_of(given.text("sizes"))) {
    const TensorSizes sizes = Given::sizes_of(item, "each of M, N and K in sizes");
    if (sizes.size() != 3) {
      throw Error(fmt::format("sizes must list products such as 64x32x128, not '{}'", item));
    }
    parts.push_back(given.product(sizes[0], sizes[1], sizes[2], shared));
  }
  if (parts.empty()) throw Error("sizes must list products, such as 64x32x128,8x8x8");
  Operation list = named(given, fmt::format("of {} products,", parts.size()), parts[0].problem);
  for (const Workload& part : parts) list.multiply_adds += multiply_adds(part);
  list.parts = parts;
  list.bind = [count = parts.size()](const Stage& stage, int set, Options options) {
    std::vector<ListedProduct> products;
    for (std::size_t i = 0; i < count; ++i) {
      const Fixture& part = stage.part(i);
      products.push_back(
          {part.view(Role::a, set), part.view(Role::b, set), part.view(Role::d, set)});
    }
    options.alpha = stage.result().workload().alpha;
    options.activation = stage.result().workload().problem.activation;
    return list_call(stage.device(), products, options);
  };
  return list;
}

/// An einsum of contiguous tensors.
struct Einsum {
  std::string spec;
  std::array<std::string, 3> labels;  // of a, b and the result
  std::string summed;
  std::map<char, int64_t> extents;

  explicit Einsum(const Given& given) : spec(given.text("spec")) {
    if (spec.find('.') != std::string::npos) throw Error("spec must name every index: not '...'");
    std::string sizes = given.text("sizes");
    for (const char* spaced : {" =", "= "}) {
      while (sizes.find(spaced) != std::string::npos) sizes.replace(sizes.find(spaced), 2, "=");
    }
    for (const std::string& item : items_of(sizes)) {
      if (item.size() < 2 || item[1] != '=' || spec.find(item[0]) == std::string::npos ||
          !extents.emplace(item[0], Given::size_of(item.substr(2), "a size")).second) {
        throw Error(fmt::format(
            "sizes must give each index of the spec once, as in 'b=8 q=64', and not '{}'", item));
      }
    }
    const std::size_t arrow = spec.find("->");
    for (std::size_t at = 0; at < spec.size(); ++at) {
      if (std::isalpha(static_cast<unsigned char>(spec[at])) == 0) continue;
      if (!extents.contains(spec[at])) throw Error(fmt::format("sizes has no {}", spec[at]));
      labels.at(at > arrow ? 2 : at > spec.find(',') ? 1 : 0) += spec[at];
    }
    einsum_shape(spec, shape_of(labels[0]), shape_of(labels[1]));  // refuses a malformed spec
    for (const auto& extent : extents) {
      const char label = extent.first;
      const bool once = std::ranges::count(labels[0] + labels[1], label) == 1;
      if (arrow == std::string::npos && once) labels[2] += label;
      if (labels[2].find(label) == std::string::npos) summed += label;
    }
  }

  [[nodiscard]] TensorSizes shape_of(const std::string& of) const {
    TensorSizes shape;
    for (const char label : of) shape.push_back(extents.at(label));
    return shape;
  }

  /// How far each of `of` steps in a factor.
  [[nodiscard]] TensorSizes steps(const std::string& of, std::size_t factor) const {
    const std::string& own = labels.at(factor);
    const TensorSizes strides = dense_strides(shape_of(own));
    TensorSizes steps(of.size());
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (const auto at = of.find(own[i]); at != std::string::npos) steps[at] += strides[i];
    }
    return steps;
  }

  [[nodiscard]] Tensor tensor(const View& memory, std::size_t term) const {
    const TensorSizes shape = shape_of(labels.at(term));
    return {memory.data, memory.dtype, shape, dense_strides(shape)};
  }

  /// An index that one factor alone has is summed first, and that sum is rounded.
  [[nodiscard]] bool rounds_between() const {
    return std::ranges::any_of(summed, [&](char label) {
      return labels[0].find(label) == std::string::npos ||
             labels[1].find(label) == std::string::npos;
    });
  }
};

Operation parse_einsum(const Fields& fields) {
  const std::string shared = "out_dtype alpha beta";
  const Given given(fields, "spec sizes " + shared);
  const Einsum einsum(given);
  const TensorSizes shape = einsum.shape_of(einsum.labels[2]);
  const TensorSizes depth = einsum.shape_of(einsum.summed);
  double terms = 1;
  for (const int64_t extent : depth) terms *= static_cast<double>(extent);
  if (terms > max_extent) throw Error(fmt::format("a sum can have at most {} terms", max_extent));
  const int64_t columns = shape.empty() ? 1 : std::max<int64_t>(shape.back(), 1);
  const Workload result = given.product(count_of(shape) / columns, columns, 0, shared);
  const DType input = result.problem.input;

  std::string what = einsum.spec;
  for (const auto& [label, extent] : einsum.extents) what += fmt::format(" {}={}", label, extent);
  Operation operation = named(given, what + ',', result.problem);
  operation.multiply_adds = terms * static_cast<double>(count_of(shape));
  operation.terms = count_of(depth);
  operation.exact_on_integers = !einsum.rounds_between();
  operation.parts = {result};
  for (const int factor : {0, 1}) {
    operation.arrays.push_back({input, count_of(einsum.shape_of(einsum.labels.at(factor)))});
  }
  operation.bind = [=](const Stage& stage, int set, Options options) {
    options.alpha = result.alpha;
    options.beta = result.beta;
    return einsum_call(stage.device(), einsum.spec, einsum.tensor(stage.array(0, set), 0),
                       einsum.tensor(stage.array(1, set), 1),
                       einsum.tensor(stage.result().view(Role::d, set), 2), options,
                       einsum.tensor(stage.result().view(Role::c, set), 2));
  };
  const std::array outer{einsum.steps(einsum.labels[2], 0), einsum.steps(einsum.labels[2], 1)};
  const std::array inner{einsum.steps(einsum.summed, 0), einsum.steps(einsum.summed, 1)};
  const double unit = einsum.rounds_between() ? unit_of(input) : 0;
  operation.reference = [=](const Stage& stage, int64_t element) {
    const plain::Matrix a = matrix_of(stage.array(0));
    const plain::Matrix b = matrix_of(stage.array(1));
    const TensorSizes at = index_of(element, shape);
    const std::array first{dot(at, outer[0]), dot(at, outer[1])};
    TensorSizes index(depth.size());
    double sum = 0;
    double squares = 0;
    for (int64_t left = count_of(depth); left > 0; --left, advance(index, depth)) {
      const double term =
          a.load(first[0] + dot(index, inner[0])) * b.load(first[1] + dot(index, inner[1]));
      sum += term;
      squares += term * term;
    }
    return std::vector<Sum>{{sum, unit * (std::sqrt(squares) + std::abs(sum))}};
  };
  return operation;
}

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
    if (settings.groups == 0 || channels % settings.groups != 0) {
      throw Error(fmt::format("conv_groups is {}, which does not divide the {} channels",
                              settings.groups, channels));
    }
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

Operation parse_conv(const Fields& fields, Conv::Which which) {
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
      {{"batch", to_string(shape[0])}, {"layout", conv.channels_last ? "rcr" : "rcc"}});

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
  operation.bind = [=](const Stage& stage, int set, Options options) {
    Device& device = stage.device();
    const Tensor first = conv.tensor(stage.array(0, set), factors[0]);
    const Tensor second = conv.tensor(stage.array(1, set), factors[1]);
    const auto own = [&](Role role) { return conv.tensor(stage.result().view(role, set), which); };
    options.alpha = result.alpha;
    if (which != Conv::y) {
      const auto call = which == Conv::x ? conv_input_grad_call : conv_weight_grad_call;
      return call(device, first, second, own(Role::d), conv.settings, options);
    }
    options.bias = stage.result().view(Role::bias, set);
    options.bias.batch = 1;
    options.activation = result.problem.activation;
    return conv_call(device, first, second, own(Role::d), conv.settings, options,
                     result.problem.has_residual ? own(Role::residual) : Tensor{});
  };
  operation.reference = [=](const Stage& stage, int64_t element) {
    return std::vector<Sum>{{conv.sum(stage, which, element)}};
  };
  return operation;
}

/// An expert layer. Its parts are gate_up, down and the result.
struct Moe {
  enum Input : std::size_t { x, ids, weights };
  int64_t tokens, hidden, width, experts, top_k;
  std::optional<DType> input_format{};

  /// Each token has different experts, drawn evenly.
  [[nodiscard]] std::vector<std::int32_t> choices() const {
    std::vector<std::int32_t> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::vector<std::int32_t> all(tokens * top_k);
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int64_t place = i % top_k;
      std::swap(order[place], order[place + plain::scramble(i + 1) % (experts - place)]);
      all[i] = order[place];
    }
    return all;
  }

  static Experts layer(const Fixture& part, int set) {
    const Problem& problem = part.workload().problem;
    const ScaleGrid& grid = problem.b_scales;
    const auto k_down = [&](Role role) {
      View view = part.view(role, set);
      std::swap(view.rows, view.columns);
      std::swap(view.row_stride, view.column_stride);
      return view;
    };
    ConstView weights = part.view(Role::b, set);
    weights.data = part.operands(set).b;
    return {
        weights,
        {k_down(Role::b_scales), grid.block_k, grid.block_rows, 0, 0, k_down(Role::b_zero_points)},
        part.view(Role::bias, set),
        problem.b_preshuffled};
  }

  [[nodiscard]] BoundCall bind(const Stage& stage, int set, Options options) const {
    const auto rows = [&](Input input, int64_t columns) {
      const View memory = stage.array(input, set);
      return ConstView{memory.data, memory.dtype, tokens, columns, columns, 1};
    };
    options.gate = stage.part(0).workload().problem.gate;
    options.activation = stage.part(0).workload().problem.activation;
    return moe_call(stage.device(), rows(x, hidden), layer(stage.part(0), set),
                    layer(stage.part(1), set),
                    {rows(ids, top_k), rows(weights, top_k), input_format},
                    stage.result().view(Role::d, set), options);
  }

  /// One expert's sums for a row of inputs, each of which may be off by its noise.
  static std::vector<Sum> multiply(const plain::Comparison& task, int64_t expert,
                                   const std::vector<Sum>& row) {
    constexpr int64_t stretch = 512;
    std::vector<Sum> sums(task.b.columns);
    jit::parallel_for((sums.size() + stretch - 1) / stretch, [&](std::size_t part) {
      const int64_t first = static_cast<int64_t>(part) * stretch;
      for (int64_t j = first; j < std::min(first + stretch, std::ssize(sums)); ++j) {
        double sum = 0;
        double variance = 0;
        for (int64_t k = 0; k < std::ssize(row); ++k) {
          const double weight = task.b_value(expert, j, k);
          sum += row[k].value * weight;
          variance += row[k].noise * weight * row[k].noise * weight;
        }
        sums[j] = {sum, std::sqrt(variance)};
      }
    });
    return sums;
  }

  [[nodiscard]] std::vector<Sum> row_of(const Stage& stage, int64_t token) const {
    const auto load = [&](Input input, int64_t at) {
      return matrix_of(stage.array(input)).load(at);
    };
    const DType dtype = stage.array(x).dtype;
    const double inner_unit = unit_of(input_format.value_or(dtype));
    std::vector<Sum> input(hidden);
    for (int64_t k = 0; k < hidden; ++k) {
      const double value = load(x, token * hidden + k);
      input[k] = {value, input_format ? inner_unit * std::abs(value) : 0};
    }
    plain::Comparison up = comparison_of(stage.part(0), Pass::random);
    const plain::Comparison down = comparison_of(stage.part(1), Pass::random);
    const double summing = up.tolerance.element / outlier / typical_sum(stage.part(0).workload());
    const int step = up.sums_per_element();

    std::vector<Sum> row(hidden);
    for (int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const auto expert = static_cast<int64_t>(load(ids, choice));
      const std::vector<Sum> sums = multiply(up, expert, input);
      std::vector<Sum> middle(width);
      for (int64_t j = 0; j < width; ++j) {
        const Sum& gate = sums[j * step];
        up.tolerance.typical = summing + gate.noise;
        const plain::Estimate value =
            plain::activated(up, {expert, 0, j}, gate.value, sums[j * step + step - 1].value);
        middle[j] = {value.value, value.typical + inner_unit * std::abs(value.value)};
      }
      const std::vector<Sum> results = multiply(down, expert, middle);
      const double weight = load(weights, choice);
      for (int64_t j = 0; j < hidden; ++j) {
        const plain::Estimate value = plain::argument_of(down, {expert, 0, j}, 0, results[j].value);
        const double noise =
            results[j].noise + value.slack / outlier + unit_of(dtype) * std::abs(value.value);
        row[j] = {row[j].value + weight * value.value, std::hypot(row[j].noise, weight * noise)};
      }
    }
    return row;
  }
};

Operation parse_moe(const Fields& fields) {
  const std::string weights = "experts b_dtype b_block scale_dtype zero_points preshuffled bias";
  const Given given(fields, "tokens hidden width top_k input_format gate activation " + weights,
                    {{"gate", "halves"}, {"activation", "silu"}});
  Moe moe{given.size("tokens"), given.size("hidden"), given.size("width"), given.size("experts"),
          given.size("top_k")};
  if (moe.hidden == 0 || moe.width == 0) throw Error("hidden and width must be at least 1");
  if (moe.top_k > moe.experts) {
    throw Error(fmt::format("top_k is {}, but there are {} experts", moe.top_k, moe.experts));
  }
  const int64_t halves = parse_gate(word(given.fields, "gate", "")) == Gate::none ? 1 : 2;
  const Workload gate_up =
      given.product(1, halves * moe.width, moe.hidden, weights + " gate activation");
  std::string what = fmt::format("{} tokens of {}, top {} of {} experts of width {},", moe.tokens,
                                 moe.hidden, moe.top_k, moe.experts, moe.width);
  if (fields.contains("input_format")) {
    moe.input_format = parse_dtype(word(fields, "input_format", ""));
    if (gate_up.problem.b_preshuffled) throw Error("give input_format or preshuffled, not both");
    what += fmt::format(" {} inputs,", name_of(*moe.input_format));
  }

  Operation operation = named(given, what, gate_up.problem);
  const int64_t choices = moe.tokens * moe.top_k;
  operation.multiply_adds = static_cast<double>(choices) *
                            static_cast<double>(moe.hidden * moe.width) *
                            static_cast<double>(halves + 1);
  operation.parts = {gate_up, given.product(1, moe.hidden, moe.width, weights),
                     given.product(moe.tokens, moe.hidden, 0, "")};
  // The first sums are about 1, where an activation bends.
  operation.arrays = {{gate_up.problem.input, moe.tokens * moe.hidden, 1 / typical_sum(gate_up)},
                      {DType::int32, choices, 1, [=] { return moe.choices(); }},
                      {DType::f32, choices}};
  operation.bind = [=](const Stage& stage, int set, Options options) {
    return moe.bind(stage, set, std::move(options));
  };
  operation.reference = [=](const Stage& stage, int64_t token) { return moe.row_of(stage, token); };
  operation.run_length = moe.hidden;
  operation.exact_on_integers = false;
  return operation;
}

std::string implied_name(const Fields& fields) {
  if (fields.contains("n") && fields.contains("k")) return "matmul";
  if (fields.contains("spec")) return "einsum";
  if (fields.contains("filters") || fields.contains("channels")) return "conv";
  if (fields.contains("tokens")) return "moe";
  return fields.contains("sizes") ? "list" : "matmul";
}

}  // namespace

std::shared_ptr<const Operation> parse_operation(const Fields& fields) {
  const std::string name = word(fields, "op", implied_name(fields));
  require_one_of(name,
                 {"matmul", "einsum", "conv", "conv_input_grad", "conv_weight_grad", "moe", "list"},
                 "op");
  if (name == "matmul") {
    for (const Field& field : known_fields()) {
      if (!field.of_operations || !fields.contains(field.column)) continue;
      throw Error(fmt::format("a product takes no {}: name the operation with op", field.column));
    }
    return nullptr;
  }
  Fields own = fields;
  own["op"] = name;
  return std::make_shared<Operation>(name == "einsum"            ? parse_einsum(own)
                                     : name == "moe"             ? parse_moe(own)
                                     : name == "list"            ? parse_list(own)
                                     : name == "conv"            ? parse_conv(own, Conv::y)
                                     : name == "conv_input_grad" ? parse_conv(own, Conv::x)
                                                                 : parse_conv(own, Conv::weight));
}

}  // namespace gemmloom::cli
