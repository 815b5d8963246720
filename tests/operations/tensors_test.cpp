// Einsum, convolution and the permuting kernel, against plain loops. Values are small whole
// numbers, so every result is exact.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <random>

#include "backend/emulator/device.hpp"
#include "check/amd/audit.hpp"
#include "check/checker.hpp"
#include "kernel/clean_code.hpp"
#include "operations/tensors.hpp"
#include "plan/sources.hpp"
#include "support/amd_tools.hpp"
#include "support/programs.hpp"

namespace gemmloom::tests {
namespace {

using std::int64_t;
using Random = std::mt19937;

int64_t pick(Random& random, const TensorSizes& choices) {
  return choices[random() % choices.size()];
}

void for_each_index(const TensorSizes& shape,
                    const std::function<void(const TensorSizes&)>& visit) {
  TensorSizes index(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (std::size_t i = shape.size(); i-- > 0 && ++index[i] == shape[i];) index[i] = 0;
  }
}

TensorSizes row_major(std::size_t rank) {
  TensorSizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

TensorSizes channels_last(std::size_t rank) {
  TensorSizes order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// A tensor of -1, 0 and 1, with NaNs in its gaps.
class Array {
 public:
  /// `order` lists the dimensions from the slowest. Each line is followed by `gap` elements.
  Array(Random& random, DType dtype, const TensorSizes& shape, const TensorSizes& order,
        int64_t gap = 0)
      : tensor_{nullptr, dtype, shape, shape}, size_(element_bytes(dtype)) {
    int64_t elements = 1;
    for (std::size_t i = order.size(); i-- > 0;) {
      tensor_.strides[order[i]] = elements;
      elements = elements * shape[order[i]] + (i + 1 == order.size() ? gap : 0);
    }
    bytes_.assign((elements + 1) * size_, 0xff);
    tensor_.data = &bytes_[gap % 2 * size_];
    for_each_index(shape,
                   [&](const TensorSizes& at) { set(at, static_cast<int>(random() % 3) - 1); });
  }
  Array(Array&&) = default;

  static Array scattered(Random& random, DType dtype, const TensorSizes& shape) {
    TensorSizes order = row_major(shape.size());
    if (random() % 3 > 0) std::ranges::shuffle(order, random);
    return {random, dtype, shape, order, pick(random, {0, 0, 0, 1, 8})};
  }

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] const TensorSizes& shape() const { return tensor_.shape; }
  [[nodiscard]] ConstView matrix() const {
    return {tensor_.data, tensor_.dtype,      shape()[0],
            shape()[1],   tensor_.strides[0], tensor_.strides[1]};
  }

  /// A dimension of size 1 broadcasts.
  [[nodiscard]] double at(const TensorSizes& index) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, address(index), size_);
    if (size_ == 8) return std::bit_cast<double>(bits);
    if (tensor_.dtype != DType::f16)
      return std::bit_cast<float>(static_cast<std::uint32_t>(size_ == 2 ? bits << 16 : bits));
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const double size = exponent == 0 ? 0 : std::ldexp(1024 + bits % 1024, exponent - 25);
    return bits >> 15 != 0 ? -size : size;
  }

  /// Checks the elements, and that the gaps are as they were.
  void expect(const std::map<TensorSizes, double>& wanted) const {
    int wrong = 0;
    std::vector<unsigned char> gaps = bytes_;
    for_each_index(shape(), [&](const TensorSizes& index) {
      const auto found = wanted.find(index);
      wrong += static_cast<int>(at(index) != (found == wanted.end() ? 0 : found->second));
      std::fill_n(gaps.begin() + (address(index) - bytes_.data()), size_, 0xff);
    });
    EXPECT_EQ(wrong, 0) << "of " << shape_text(shape()) << ", " << shape_text(tensor_.strides);
    EXPECT_EQ(std::ranges::count(gaps, 0xff), gaps.size());
  }

 private:
  [[nodiscard]] unsigned char* address(const TensorSizes& index) const {
    int64_t offset = 0;
    for (std::size_t i = 0; i < index.size(); ++i)
      offset += shape()[i] == 1 ? 0 : index[i] * tensor_.strides[i];
    return static_cast<unsigned char*>(tensor_.data) + offset * size_;
  }

  void set(const TensorSizes& index, int value) {
    const std::uint32_t single = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    std::uint64_t bits = size_ == 8 ? std::bit_cast<std::uint64_t>(static_cast<double>(value))
                                    : single >> (32 - 8 * size_);
    if (tensor_.dtype == DType::f16) bits &= 0xbc00;
    std::memcpy(address(index), &bits, size_);
  }

  Tensor tensor_;
  int size_;
  std::vector<unsigned char> bytes_;
};

using Values = std::map<TensorSizes, double>;

Device& emulated(std::string_view chip = "h100") { return open_device(chip, true); }

/// One small tile keeps the kernels that must be compiled few.
Options few_kernels() {
  return {.config = "tile=32x32x32,waves=2x2,swap=0,reduction=none,pipeline=memory"};
}

/// Gives it a workspace that is misaligned, and full of NaNs.
void run(const Program& call) {
  std::vector<unsigned char> workspace(call.workspace_bytes() + 1, 0xff);
  call.queue(nullptr, workspace.data() + 1);
}

bool copies(const Program& call) {
  return call.workspace_bytes() > call.products().at(0).workspace_bytes();
}

template <class Call>
void expect_refusal(const Call& call, const std::string& message) {
  EXPECT_THAT(call, testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr(message)));
}

void expect_audit_passes(const Program& call) {
  const LaunchPlan& plan = call.products().at(0);
  const Chip& chip = plan.device().chip();
  const auto object =
      check::amd::open_code_object(jit::compile_for_gpu(gemm_source(plan.config().spec), chip));
  const auto expected = check::amd::expected_of({chip, plan.problem(), plan.config()});
  for (const auto& finding : check::amd::audit(object, expected).findings)
    ADD_FAILURE() << finding.rule << ": " << finding.message;
}

// The permuting kernel

void check_permute(Device& device, const Array& from, const Array& to, int max_sms) {
  Program program(device, max_sms);
  const ConstTensor source = from.tensor(), target = to.tensor();
  const TensorArguments arguments(program, {source, "from"}, {source, "from"}, {target, "to"},
                                  target.shape);
  add_permute(program, arguments.left, arguments.result);
  run(program);
  Values wanted;
  for_each_index(from.shape(), [&](const TensorSizes& at) { wanted[at] = from.at(at); });
  to.expect(wanted);
}

TEST(Permute, CopiesPadsAndCropsWithAnyStridesAndHasNoRace) {
  // Tables of kernels go by a device's address, so it must never be used again.
  static check::Findings findings(false);
  static check::Tally tally;
  static const auto checker = check::make_checker(findings, tally);
  static const auto device = emulator::make_device(find_chip("h100"), {.observer = checker.get()});
  Random random(1);
  for (int trial = 0; trial < 120; ++trial) {
    TensorSizes shape(1 + random() % 4);
    for (int64_t& size : shape) size = pick(random, {1, 2, 3, 8, 8, shape.size() < 3 ? 136 : 16});
    if (trial == 0) shape.assign(12, 2);
    const Array from = Array::scattered(random, DType::bf16, shape);
    if (trial % 3 == 1) shape.back() = pick(random, {1, 8, 24});
    check_permute(*device, from, Array::scattered(random, DType::bf16, shape), trial % 2);
  }
  for (const DType dtype : {DType::f32, DType::f64}) {
    check_permute(*device, {random, dtype, {3, 36, 70}, {0, 2, 1}},
                  {random, dtype, {3, 36, 72}, {0, 1, 2}}, 0);
  }
  EXPECT_TRUE(findings.all().empty());
}

void expect_clean_permutes(const Chip& chip) {
  using enum detail::PermuteReads;
  for (const detail::PermuteSpec& spec : std::vector<detail::PermuteSpec>{
           {2, true, along_y}, {2, true, elements}, {4, true, along_x}, {8, false, along_y}})
    expect_clean_code(permute_source(chip.target, spec), chip);
}

TEST(PermuteCode, IsCleanOnHopper) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  expect_clean_permutes(find_chip("h100"));
}

TEST(WidePermuteCode, IsCleanOnAmd) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  expect_clean_permutes(find_chip("mi300x"));
}

// Einsum

using Sizes = std::map<char, int64_t>;

struct Labels {
  std::string a, b, d;

  [[nodiscard]] std::string spec() const { return fmt::format("{},{}->{}", a, b, d); }
};

TensorSizes look_up(const std::string& labels, const Sizes& sizes) {
  TensorSizes found;
  for (const char label : labels) found.push_back(sizes.at(label));
  return found;
}

Program check_einsum(Device& device, const Labels& labels, const Array& a, const Array& b,
                     const Array& d, const Array& c, const Options& options) {
  SCOPED_TRACE(fmt::format("{} of {} by {} and {} by {}", labels.spec(), shape_text(a.shape()),
                           shape_text(a.tensor().strides), shape_text(b.shape()),
                           shape_text(b.tensor().strides)));
  std::string all;
  TensorSizes extents;
  for (std::size_t i = 0; i < labels.a.size() + labels.b.size(); ++i) {
    const char label = (labels.a + labels.b)[i];
    const int64_t size = i < labels.a.size() ? a.shape()[i] : b.shape()[i - labels.a.size()];
    if (all.find(label) == std::string::npos) {
      all += label;
      extents.push_back(size);
    }
    if (size != 1) extents[all.find(label)] = size;
  }
  Values wanted;
  for_each_index(d.shape(),
                 [&](const TensorSizes& at) { wanted[at] = options.beta.value_or(1) * c.at(at); });
  for_each_index(extents, [&](const TensorSizes& at) {
    const auto index = [&](const std::string& of) {
      TensorSizes found;
      for (const char label : of) found.push_back(at[all.find(label)]);
      return found;
    };
    wanted[index(labels.d)] += options.alpha * a.at(index(labels.a)) * b.at(index(labels.b));
  });
  Program call = tests::program_of(add_einsum, device, labels.spec(), a.tensor(), b.tensor(),
                                   d.tensor(), options, c.tensor());
  run(call);
  d.expect(wanted);
  return call;
}

Program check_contiguous_einsum(const Labels& labels, const Sizes& sizes, const Options& options,
                                Device& device = emulated(), DType dtype = DType::bf16) {
  Random random(2);
  const auto make = [&](const std::string& of) {
    return Array(random, dtype, look_up(of, sizes), row_major(of.size()));
  };
  const Array a = make(labels.a), b = make(labels.b), d = make(labels.d);
  return check_einsum(device, labels, a, b, d, d, options);
}

void check_random_einsum(Random& random, const TensorSizes& extents, double beta) {
  Labels labels;
  Sizes sizes;
  for (char label = 'a'; label < 'f'; ++label) {
    sizes[label] = random() % 40 == 0 ? 0 : pick(random, extents);
    const int64_t in = pick(random, {0, 1, 2, 3, 3, 3, 5, 5, 5, 6, 6, 6, 7, 7});
    if ((in & 1) != 0) labels.a.append(random() % 10 == 0 ? 2 : 1, label);
    if ((in & 2) != 0) labels.b += label;
    if ((in & 4) != 0) labels.d += label;
  }
  for (std::string* term : {&labels.a, &labels.b, &labels.d}) std::ranges::shuffle(*term, random);
  TensorSizes b_shape = look_up(labels.b, sizes);
  if (!b_shape.empty() && random() % 4 == 0 && labels.a.find(labels.b[0]) != std::string::npos)
    b_shape[0] = 1;
  const Array a = Array::scattered(random, DType::bf16, look_up(labels.a, sizes));
  const Array b = Array::scattered(random, DType::bf16, b_shape);
  const Array d = Array::scattered(random, DType::bf16, look_up(labels.d, sizes));
  const Array c = Array::scattered(random, DType::bf16, d.shape());
  Options options = few_kernels();
  options.alpha = -2;
  options.beta = beta;
  check_einsum(emulated(), labels, a, b, d, random() % 2 == 0 ? c : d, options);
}

TEST(Einsum, AgreesWithPlainLoops) {
  Random random(3);
  // With odd sizes, few kernels serve every case.
  for (int trial = 0; trial < 60; ++trial) check_random_einsum(random, {1, 3, 3, 5}, 2);
}

TEST(WideEinsum, AgreesWithPlainLoopsOnWholeVectors) {
  Random random(3);
  for (int trial = 0; trial < 6; ++trial) check_random_einsum(random, {2, 8}, 0);
}

TEST(Einsum, FoldsAnOperandWhoseSidesHaveSeveralLevels) {
  const Sizes sizes{{'b', 3}, {'h', 2}, {'s', 5}, {'k', 16}, {'d', 8}};
  for (const Labels& labels :
       {Labels{"bhsk", "hkd", "bsd"}, {"hkd", "bhsk", "dbs"}, {"bhsk", "bsd", "hkd"}}) {
    const Program call = check_contiguous_einsum(labels, sizes, few_kernels());
    ASSERT_EQ(call.products().size(), 1) << labels.spec();
    EXPECT_TRUE(call.products()[0].problem().fold.present()) << labels.spec();
    EXPECT_FALSE(copies(call)) << labels.spec();
  }
}

TEST(Einsum, LoopsOverASecondLevelOfTheBatch) {
  const Program call = check_contiguous_einsum(
      {"bqhd", "bkhd", "bhqk"}, {{'b', 2}, {'h', 3}, {'q', 8}, {'k', 8}, {'d', 8}}, few_kernels());
  EXPECT_EQ(call.products().size(), 2);
  EXPECT_FALSE(copies(call));
}

TEST(WideEinsum, VerifiesAndPassesTheAuditOnAmd) {
  const Program call = check_contiguous_einsum(
      {"aebf", "dfce", "abcd"}, {{'a', 5}, {'b', 8}, {'c', 3}, {'d', 8}, {'e', 8}, {'f', 8}}, {},
      emulated("mi300x"), DType::f16);
  GEMMLOOM_NEEDS_AMD_TOOLS();
  expect_audit_passes(call);
}

TEST(Einsum, ReadsImplicitResultsAndEllipses) {
  EXPECT_EQ(einsum_shape("ij,jk", {2, 3}, {3, 4}), (TensorSizes{2, 4}));
  EXPECT_EQ(einsum_shape(" b a , C ", {2, 3}, {4}), (TensorSizes{4, 3, 2}));
  EXPECT_EQ(einsum_shape("i...j,...jk", {2, 7, 1, 3}, {5, 3, 4}), (TensorSizes{7, 5, 2, 4}));
  EXPECT_EQ(einsum_shape("...i,i->i...", {7, 5, 3}, {1}), (TensorSizes{3, 7, 5}));
  EXPECT_EQ(einsum_shape("...i,i->", {7, 3}, {3}), TensorSizes{});
  EXPECT_EQ(einsum_shape(",", {}, {}), TensorSizes{});
}

TEST(Einsum, NamesWhatIsWrongWithItsSubscripts) {
  const std::map<std::string, std::string> messages{
      {"ij", "two operands"},
      {"ij,jk,kl->il", "the subscripts name 3"},
      {"i1,jk", "'1' at position 1"},
      {"ij,jk-ik", "'-' at position 5"},
      {"i..,jk", "'.' at position 1"},
      {"ij,\njk", "the byte 0x0a"},
      {"...i...,jk", "more than one '...'"},
      {"ij,jk->i->k", "can follow '->'"},
      {"ij,jk->ix", "index 'x' is in neither"},
      {"ij,jk->ii", "index 'i' more than once"},
      {"i,jk", "give a 1 indices, but its shape is (2, 3)"},
      {"ij,...jkl", "give b 3 indices"},
      {"ii,jk", "a repeats index 'i' with the sizes 2 and 3"},
      {"ij,kj", "index 'j' is 3 in a and 4 in b"},
      {"...,...", "a dimension of '...' is 2 in a and 3 in b"}};
  for (const auto& entry : messages)
    expect_refusal([&] { einsum_shape(entry.first, {2, 3}, {3, 4}); }, entry.second);
  expect_refusal([] { einsum_shape("...,x", TensorSizes(12, 1), {1}); }, "has 13 dimensions");
  expect_refusal([] { einsum_shape("i,j", {1 << 30}, {1 << 30}); }, "2^40 elements");
}

TEST(Einsum, NamesWhatIsWrongWithItsTensorsAndOptions) {
  Random random(4);
  const Array a(random, DType::f32, {4, 4}, {0, 1}), d(random, DType::f32, {4, 4}, {0, 1});
  const auto refuses = [&](const Tensor& b, const Tensor& to, const Options& options,
                           const std::string& message) {
    expect_refusal([&] { einsum("ij,jk", a.tensor(), b, to, options); }, message);
  };
  const auto with = [](Tensor tensor, auto member, auto value) {
    tensor.*member = value;
    return tensor;
  };
  const Tensor &b = a.tensor(), &to = d.tensor();
  refuses(to, to, {}, "the result overlaps b");
  refuses(b, with(to, &Tensor::shape, TensorSizes{4, 3}), {}, "(4, 3), but must have (4, 4)");
  refuses(b, with(to, &Tensor::strides, TensorSizes{2, 1}), {}, "each stride must pass");
  refuses(b, with(to, &Tensor::dtype, DType::f16), {}, "which f32 inputs cannot give");
  refuses(with(b, &Tensor::strides, TensorSizes{1}), to, {}, "b has 2 sizes but 1 strides");
  refuses(with(b, &Tensor::strides, TensorSizes{-4, 1}), to, {}, "cannot be negative");
  refuses(with(b, &Tensor::dtype, DType::f16), to, {}, "must have one type");
  refuses(with(b, &Tensor::dtype, DType::int8), to, {}, "b is int8");
  refuses(with(b, &Tensor::data, nullptr), to, {}, "b is a null pointer");
  refuses(b, to, {.beta = 1}, "c, which beta asks for, has the shape ()");
  refuses(b, to, {.activation = Activation::relu}, "einsum does not take the option activation");
}

// Convolution

struct ConvLayer {
  TensorSizes x, weight;
  Convolution convolution{};
  DType dtype = DType::bf16;

  [[nodiscard]] TensorSizes y() const { return conv_shape(x, weight, convolution); }

  /// Visits the indices in x, the weight and y of each product.
  void for_each_product(const std::function<void(const TensorSizes&, const TensorSizes&,
                                                 const TensorSizes&)>& visit) const {
    const auto along = [](const TensorSizes& values, std::size_t i) {
      return values[(i - 2) % values.size()];
    };
    TensorSizes filter = weight;
    filter[0] = 1;
    for_each_index(y(), [&](const TensorSizes& out) {
      TensorSizes in = out, tap;
      for_each_index(filter, [&](const TensorSizes& at) {
        tap = at;
        tap[0] = out[1];
        in[1] = out[1] / (weight[0] / convolution.groups) * weight[1] + tap[1];
        for (std::size_t i = 2; i < x.size(); ++i) {
          in[i] = out[i] * along(convolution.stride, i) - along(convolution.padding, i) +
                  tap[i] * along(convolution.dilation, i);
          if (in[i] < 0 || in[i] >= x[i]) return;
        }
        visit(in, tap, out);
      });
    });
  }

  [[nodiscard]] std::string text() const {
    return fmt::format("{} * {}, stride {}, padding {}, dilation {}", shape_text(x),
                       shape_text(weight), shape_text(convolution.stride),
                       shape_text(convolution.padding), shape_text(convolution.dilation));
  }
};

enum class Pass { forward, fused, input_grad, weight_grad };
enum class Order { channels_last, channels_first, any };

Program check_layer(const ConvLayer& layer, Pass pass, Order order, Options options, Random& random,
                    Device& device = emulated()) {
  SCOPED_TRACE(fmt::format("pass {} of {}", static_cast<int>(pass), layer.text()));
  const auto make = [&](const TensorSizes& shape) {
    const auto kind = order == Order::any ? static_cast<Order>(random() % 3) : order;
    if (kind == Order::any) return Array::scattered(random, layer.dtype, shape);
    return Array(random, layer.dtype, shape,
                 (kind == Order::channels_last ? channels_last : row_major)(shape.size()));
  };
  const Array x = make(layer.x), weight = make(layer.weight), y = make(layer.y());
  Values wanted;
  layer.for_each_product(
      [&](const TensorSizes& in, const TensorSizes& tap, const TensorSizes& out) {
        if (pass == Pass::input_grad) {
          wanted[in] += y.at(out) * weight.at(tap);
        } else if (pass == Pass::weight_grad) {
          wanted[tap] += y.at(out) * x.at(in);
        } else {
          wanted[out] += x.at(in) * weight.at(tap);
        }
      });

  const Array residual = make(y.shape());
  const int64_t filters = layer.weight[0];
  const int64_t positions = filters == 0 ? 1 : element_count(y.shape()) / filters;
  const Array bias(random, layer.dtype, {1, filters}, {0, 1});
  const Array shift(random, DType::f32, {positions, filters}, {0, 1});
  if (pass == Pass::fused) {
    options.bias = bias.matrix();
    options.epilogue = {"relu(acc) + shift", {{"shift", shift.matrix()}}};
    for_each_index(y.shape(), [&](const TensorSizes& at) {
      int64_t position = at[0];
      for (std::size_t i = 2; i < at.size(); ++i) position = position * y.shape()[i] + at[i];
      wanted[at] = std::max(wanted[at] + bias.at({0, at[1]}), 0.0) + shift.at({position, at[1]}) +
                   residual.at(at);
    });
  }

  const Convolution& how = layer.convolution;
  Program call =
      pass == Pass::input_grad ? tests::program_of(add_conv_input_grad, device, y.tensor(),
                                                   weight.tensor(), x.tensor(), how, options)
      : pass == Pass::weight_grad
          ? tests::program_of(add_conv_weight_grad, device, y.tensor(), x.tensor(), weight.tensor(),
                              how, options)
          : tests::program_of(add_conv, device, x.tensor(), weight.tensor(), y.tensor(), how,
                              options, pass == Pass::fused ? residual.tensor() : Tensor{});
  run(call);
  (pass == Pass::input_grad ? x : pass == Pass::weight_grad ? weight : y).expect(wanted);
  return call;
}

ConvLayer random_layer(Random& random, int axes) {
  const int64_t groups = pick(random, {1, 1, 2, 3});
  const auto count = [&](const TensorSizes& choices) {
    return random() % 30 == 0 ? 0 : pick(random, choices);
  };
  const int64_t channels = count({1, 3, 8, 8});
  ConvLayer layer{{count({1, 2, 3}), groups * channels},
                  {groups * count({1, 5, 8, 8}), channels},
                  {{}, {}, {}, groups}};
  for (int i = 0; i < axes; ++i) {
    const int64_t taps = pick(random, {1, 1, 2, 3}), dilation = pick(random, {1, 1, 2});
    const int64_t padding = pick(random, {0, 0, 1, 2});
    layer.weight.push_back(taps);
    layer.x.push_back(std::max<int64_t>((taps - 1) * dilation + 1 - 2 * padding, 1) +
                      pick(random, {0, 1, 3, 4}));
    layer.convolution.stride.push_back(pick(random, {1, 1, 2, 3}));
    layer.convolution.padding.push_back(padding);
    layer.convolution.dilation.push_back(dilation);
  }
  return layer;
}

void check_random_layers(Pass pass, int trials) {
  Random random(5);
  for (int trial = 0; trial < trials; ++trial)
    check_layer(random_layer(random, 1 + trial % 3), pass, Order::any, few_kernels(), random);
}

TEST(Convolution, AgreesWithPlainLoops) { check_random_layers(Pass::fused, 12); }
TEST(WideConvolution, HasTheInputGradientOfPlainLoops) {
  check_random_layers(Pass::input_grad, 24);
}
TEST(WideConvolution, HasTheWeightGradientOfPlainLoops) {
  check_random_layers(Pass::weight_grad, 15);
}

TEST(Convolution, CopiesNoImagesThatHaveTheirChannelsLast) {
  Random random(6);
  const ConvLayer layer{{2, 16, 6, 5}, {16, 8, 3, 3}, {{2, 1}, {1}, {1}, 2}};
  for (const Pass pass : {Pass::forward, Pass::weight_grad}) {
    const Program call = check_layer(layer, pass, Order::channels_last, {}, random);
    EXPECT_EQ(call.products().size(), 1);
    EXPECT_FALSE(copies(call));
  }
}

TEST(Convolution, MultipliesNoZerosBetweenStridedOutputs) {
  Random random(13);
  const auto products = [&](const ConvLayer& layer) {
    return check_layer(layer, Pass::input_grad, Order::channels_last, few_kernels(), random)
        .products();
  };
  double work = 0;
  for (const LaunchPlan& plan : products({{2, 8, 6, 4}, {16, 8, 3, 3}, {{2}, {1}}}))
    work += plan.problem().multiply_adds();
  EXPECT_EQ(work, 2 * 3 * 2 * 16 * 8 * 9);
  // One writes zeros, where no tap reaches.
  EXPECT_EQ(products({{2, 8, 7, 5}, {8, 8, 1, 3}, {{3, 2}, {0}, {1, 2}}}).size(), 2);
}

TEST(Convolution, SumsPositionsIntoWideTilesOfFeatures) {
  Random random(14);
  for (const char* config : {"swap=0,tile=192x16x64,waves=4x1", "swap=1,tile=64x128x64"})
    check_layer({{2, 24, 9, 5}, {16, 24, 3, 3}, {{1}, {1}}}, Pass::weight_grad,
                Order::channels_last, {.config = config}, random);
}

TEST(Convolution, DropsTheAxesThatItCan) {
  Random random(7);
  for (const int64_t stride : {1, 2}) {
    const Program call = check_layer({{2, 8, 4, 6}, {8, 8, 1, 1}, {{stride}}}, Pass::forward,
                                     Order::channels_last, few_kernels(), random);
    EXPECT_EQ(call.products().at(0).problem().fold.axes.size(), stride - 1);
    EXPECT_FALSE(copies(call));
  }
}

TEST(Convolution, WritesChannelsFirstAsABatchOfImages) {
  Random random(8);
  for (const int64_t taps : {1, 3}) {
    const Program call = check_layer({{3, 8, 8, 8}, {8, 8, taps, taps}, {{1}, {taps / 2}}},
                                     Pass::fused, Order::channels_first, few_kernels(), random);
    EXPECT_EQ(call.products().at(0).problem().batch, 3);
    EXPECT_EQ(copies(call), taps > 1);
  }
}

TEST(Convolution, GivesZerosForASumOfNothing) {
  Random random(12);
  const auto check = [&](const ConvLayer& layer, Pass pass) {
    check_layer(layer, pass, Order::channels_last, few_kernels(), random);
  };
  check({{2, 0, 5}, {8, 0, 3}}, Pass::forward);
  check({{2, 8, 5}, {0, 8, 3}}, Pass::input_grad);
  check({{0, 8, 5}, {8, 8, 3}}, Pass::weight_grad);
}

TEST(WideConvolution, TakesWideFloats) {
  Random random(9);
  ConvLayer layer{{2, 3, 7}, {5, 3, 3}, {{2}, {1}}, DType::f32};
  check_layer(layer, Pass::forward, Order::channels_last, {.precision = Precision::tf32}, random);
  layer.dtype = DType::f64;
  check_layer(layer, Pass::weight_grad, Order::channels_last, {}, random);
}

TEST(WideConvolution, VerifiesAndPassesTheAuditOnAmd) {
  Random random(10);
  const Program call =
      check_layer({{2, 16, 6, 5}, {24, 16, 3, 3}, {{1}, {1}}, DType::f16}, Pass::forward,
                  Order::channels_last, {}, random, emulated("mi300x"));
  GEMMLOOM_NEEDS_AMD_TOOLS();
  expect_audit_passes(call);
}

TEST(Convolution, NamesWhatMakesItImpossible) {
  const TensorSizes x{2, 6, 5, 5}, weight{4, 6, 3, 3};
  const std::vector<std::pair<ConvLayer, std::string>> cases{
      {{{2, 6}, {4, 6}}, "1 to 3 spatial dimensions"},
      {{x, {4, 6, 3}}, "the weight (4, 6, 3)"},
      {{x, {4, 5, 3, 3}}, "the input has 6 channels"},
      {{x, {4, 2, 3, 3}, {.groups = 3}}, "4 filters, which 3 groups cannot share"},
      {{x, weight, {.groups = 0}}, "groups is 0"},
      {{x, weight, {.stride = {0}}}, "the stride is 0"},
      {{x, weight, {.padding = {1, -1}}}, "the padding is -1"},
      {{x, weight, {.dilation = {1, 1, 1}}}, "the dilation has 3 values"},
      {{x, weight, {.dilation = {1, 3}}}, "dimension 1, the filter spans 7"},
      {{x, {4, 6, 0, 3}}, "no spatial size can be 0"}};
  for (const auto& entry : cases) expect_refusal([&] { return entry.first.y(); }, entry.second);
}

TEST(Convolution, NamesWhatIsWrongWithItsTensorsAndOptions) {
  Random random(11);
  const auto make = [&](const TensorSizes& shape) {
    return Array(random, DType::f32, shape, row_major(shape.size()));
  };
  const Array x = make({1, 2, 5}), weight = make({2, 2, 1}), y = make({1, 2, 5}),
              bias = make({1, 3});
  const auto forward = [&](const Array& to, const Options& options) {
    return [&, options] { conv(x.tensor(), weight.tensor(), to.tensor(), {}, options); };
  };
  expect_refusal(forward(x, {}), "the result overlaps the input");
  expect_refusal(forward(y, {.beta = 1}), "does not take the option beta");
  expect_refusal(forward(y, {.gate = Gate::halves}), "does not take the option gate");
  expect_refusal(forward(y, {.bias = bias.matrix()}), "must be one matrix of 1x2");
  expect_refusal(forward(y, {.bias = {y.tensor().data, DType::f32, 1, 2, 2, 1}}),
                 "the result overlaps the bias");
  expect_refusal([&] { conv_input_grad(y.tensor(), weight.tensor(), x.tensor(), {{2}}); },
                 "dy has the shape (1, 2, 5), but this convolution's result has (1, 2, 3)");
  expect_refusal(
      [&] {
        conv_weight_grad(y.tensor(), x.tensor(), weight.tensor(), {}, {.bias = bias.matrix()});
      },
      "does not take the option bias");
}

}  // namespace
}  // namespace gemmloom::tests
