// The expert layer and lists of products, against plain loops in double.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <random>

#include "backend/emulator/device.hpp"
#include "check/amd/audit.hpp"
#include "check/checker.hpp"
#include "gemmloom/kernel/core/helper_params.hpp"
#include "kernel/clean_code.hpp"
#include "kernel/quantized/formats.hpp"
#include "operations/operations.hpp"
#include "plan/operand.hpp"
#include "plan/sources.hpp"
#include "support/amd_tools.hpp"
#include "support/programs.hpp"

namespace gemmloom::tests {
namespace {

using std::int64_t;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Whole numbers from -7 to 7, times `unit`, and times 2 in odd rows.
RawMatrix drawn(Device& device, const ConstView& shape, double unit, bool column_major = false) {
  std::minstd_rand random(shape.rows * 1000 + shape.columns);
  return {device, shape, column_major, [&](int64_t /*matrix*/, int64_t row, int64_t /*column*/) {
            const double whole = static_cast<double>(random() % 15) - 7;
            const double value = whole * unit * (row % 2 == 0 ? 1 : 2);
            return bits_of_value(shape.dtype, value == 0 ? 0 : value);
          }};
}

/// A matrix to be written, which starts with every bit set.
class Result {
 public:
  Result(Device& device, DType dtype, int64_t rows, int64_t columns, bool column_major = false)
      : device_(&device),
        bytes_(rows * columns * element_bytes(dtype)),
        memory_(device.allocate(bytes_)),
        view_{memory_.get(),          dtype, rows, columns, column_major ? 1 : columns,
              column_major ? rows : 1} {
    device.fill(view_.data, 0xff, bytes_);
  }

  [[nodiscard]] const View& view() const { return view_; }
  /// Row after row.
  [[nodiscard]] std::vector<double> values() const {
    std::vector<std::uint8_t> bytes(bytes_);
    device_->synchronize();
    device_->copy(bytes.data(), view_.data, bytes_);
    const int size = element_bytes(view_.dtype);
    std::vector<double> all;
    for (int64_t i = 0; i < view_.rows * view_.columns; ++i) {
      const int64_t at =
          i / view_.columns * view_.row_stride + i % view_.columns * view_.column_stride;
      unsigned bits = 0;
      std::memcpy(&bits, &bytes[at * size], size);
      all.push_back(value_of_bits(view_.dtype, bits));
    }
    return all;
  }

 private:
  Device* device_;
  std::size_t bytes_;
  Memory memory_;
  View view_;
};

/// Emulators are never destroyed, because the tables of plans and kernels know their addresses.
Device& watched_by(emulator::Observer& observer) {
  static auto& devices = *new std::vector<std::unique_ptr<Device>>;
  return *devices.emplace_back(emulator::make_device(find_chip("h100"), {.observer = &observer}));
}

struct LaunchCounter : emulator::Observer {
  int launches = 0;
  void begin_launch(const emulator::Geometry& /*geometry*/,
                    std::span<const Region> /*regions*/) override {
    ++launches;
  }
  emulator::Ticket begin(const emulator::Event& /*event*/) override { return 0; }
};

struct RaceChecker {
  check::Findings findings{false};
  check::Tally tally;
  std::unique_ptr<emulator::Observer> checker = check::make_checker(findings, tally);
  Device& device = watched_by(*checker);

  void expect_none() const {
    EXPECT_FALSE(tally.empty());
    for (const check::Finding& finding : findings.all()) ADD_FAILURE() << to_string(finding);
  }
};

double silu_times(double gate, double up) { return gate / (1 + std::exp(-gate)) * up; }

struct LayerCase {
  Format weights = bf16;
  DType values = DType::bf16;
  std::optional<DType> input_format{};
  int64_t tokens = 21, choices = 3, experts = 5, width = 256, hidden = 128, outputs = 72;
  DType ids = DType::int32;
  bool preshuffled = false;
  bool by_columns = false;  // the ids, their weights and y
  double x_unit = 1.0 / 128;
  Options options{.activation = Activation::silu, .gate = Gate::halves};
  std::function<double(double, double)> activation = silu_times;
};

/// One layer of experts, each N x K.
class Weights {
 public:
  Weights(Device& device, const LayerCase& of, int64_t n, int64_t k, Gate gate, RawMatrix bias)
      : codes_(device, of.weights, n, k, of.experts, n + k),
        bias_(std::move(bias)),
        experts_{codes_.codes().transposed(), codes_.scales(true), bias_.view(), of.preshuffled} {
    if (!of.preshuffled) return;
    const DType a = of.input_format.value_or(of.values);
    const Options options{.b_scales = experts_.scales, .gate = gate};
    shuffled_ = device.allocate(preshuffled_bytes(device.chip(), a, experts_.weights, options));
    tests::program_of(
        [&](Program& program) {
          add_preshuffle(program, a, experts_.weights, shuffled_.get(), options);
        },
        device)
        .run(nullptr);
    experts_.weights.data = shuffled_.get();
  }

  [[nodiscard]] const Experts& experts() const { return experts_; }
  [[nodiscard]] std::vector<double> apply(int64_t expert, const std::vector<double>& input) const {
    std::vector<double> sums;
    for (int64_t n = 0; n < experts_.weights.columns; ++n) {
      double& sum = sums.emplace_back(bias_.at(expert, 0, n));
      for (int64_t k = 0; k < experts_.weights.rows; ++k) sum += input[k] * codes_.at(expert, n, k);
    }
    return sums;
  }

 private:
  CodedMatrix codes_;
  RawMatrix bias_;
  Experts experts_;
  Memory shuffled_;
};

/// Expert 1 has no tokens. Token 0 names no expert, and nor do some other choices.
class Layer {
 public:
  Layer(Device& device, const LayerCase& of)
      : device_(device),
        of_(of),
        n_(of.hidden * (of.options.gate == Gate::none ? 1 : 2)),
        x_(drawn(device, {nullptr, of.values, of.tokens, of.width}, of.x_unit)),
        gate_up_(device, of, n_, of.width, of.options.gate,
                 drawn(device, {nullptr, of.values, 1, n_, 0, 0, of.experts}, 0.25)),
        down_(device, of, of.outputs, of.hidden, Gate::none,
              drawn(device, {nullptr, of.values, 1, of.outputs, 0, 0, of.experts}, 8)),
        y_(device, of.values, of.tokens, of.outputs, of.by_columns),
        id_memory_(device.allocate(of.tokens * of.choices * element_bytes(of.ids))),
        weight_memory_(device.allocate(of.tokens * of.choices * sizeof(float))) {
    reroute(1);
  }

  /// Draws other ids and weights into the same memory.
  void reroute(unsigned seed) {
    std::minstd_rand random(seed);
    const int64_t huge = of_.ids == DType::int64 ? int64_t{1} << 32 : 1 << 30;
    const std::vector<int64_t> strays{-1, of_.experts, huge, -huge};
    ids_.resize(of_.tokens * of_.choices);
    weights_.resize(ids_.size());
    for (int64_t i = 0; i < of_.tokens * of_.choices; ++i) {
      const auto id = static_cast<int64_t>(random() % of_.experts);
      const bool stray = i < of_.choices || id == 1;
      const int64_t at = index_of(i / of_.choices, i % of_.choices);
      ids_[at] = stray ? strays[random() % strays.size()] : id;
      weights_[at] =
          static_cast<float>(stray ? not_a_number : static_cast<double>(random() % 16 + 1) / 16);
    }
    const std::vector<int> narrow(ids_.begin(), ids_.end());
    device_.synchronize();
    device_.copy(id_memory_.get(),
                 of_.ids == DType::int32 ? static_cast<const void*>(narrow.data()) : ids_.data(),
                 ids_.size() * element_bytes(of_.ids));
    device_.copy(weight_memory_.get(), weights_.data(), weights_.size() * sizeof(float));
  }

  struct Arguments {
    ConstView x;
    Experts gate_up, down;
    Routing routing;
    View y;
    Options options;
  };
  [[nodiscard]] Program call(const std::function<void(Arguments&)>& change = {}) const {
    const auto table = [&](const Memory& memory, DType dtype) -> ConstView {
      return {memory.get(), dtype, of_.tokens, of_.choices, index_of(1, 0), index_of(0, 1)};
    };
    Arguments all{x_.view(),
                  gate_up_.experts(),
                  down_.experts(),
                  {table(id_memory_, of_.ids), table(weight_memory_, DType::f32), of_.input_format},
                  y_.view(),
                  of_.options};
    if (change) change(all);
    return tests::program_of(add_moe, device_, all.x, all.gate_up, all.down, all.routing, all.y,
                             all.options);
  }

  /// Runs `bound`, and returns y.
  std::vector<double> expect_right(const Program& bound) const {  // NOLINT(modernize-use-nodiscard)
    bound.run(nullptr);
    std::vector<double> y = y_.values();
    // The hidden values and each expert's results are rounded, by a part of their own size.
    const double tolerance = of_.input_format ? 0.1 : of_.values == DType::f32 ? 1e-5 : 0.01;
    for (int64_t token = 0; token < of_.tokens; ++token) {
      const std::vector<double> wanted = reference(token);
      double error = 0, size = 0;
      for (int64_t n = 0; n < of_.outputs; ++n) {
        error = std::hypot(error, y[token * of_.outputs + n] - wanted[n]);
        size = std::hypot(size, wanted[n]);
      }
      EXPECT_LE(error, tolerance * size) << fmt::format("token {}, {} weights on {}", token,
                                                        name_of(of_.weights.type), device_.name());
    }
    return y;
  }

 private:
  [[nodiscard]] int64_t index_of(int64_t token, int64_t choice) const {
    return of_.by_columns ? choice * of_.tokens + token : token * of_.choices + choice;
  }

  [[nodiscard]] std::vector<double> reference(int64_t token) const {
    std::vector<double> input(of_.width), hidden(of_.hidden), total(of_.outputs);
    for (int64_t k = 0; k < of_.width; ++k) input[k] = x_.at(0, token, k);
    for (int64_t choice = 0; choice < of_.choices; ++choice) {
      const int64_t expert = ids_[index_of(token, choice)];
      if (expert < 0 || expert >= of_.experts) continue;
      const std::vector<double> sums = gate_up_.apply(expert, input);
      for (int64_t j = 0; j < of_.hidden; ++j) {
        hidden[j] = of_.options.gate == Gate::interleaved
                        ? of_.activation(sums[2 * j], sums[2 * j + 1])
                        : of_.activation(sums[j], sums[n_ - of_.hidden + j]);
      }
      const std::vector<double> row = down_.apply(expert, hidden);
      for (int64_t n = 0; n < of_.outputs; ++n)
        total[n] += weights_[index_of(token, choice)] * row[n];
    }
    return total;
  }

  Device& device_;
  LayerCase of_;
  int64_t n_;
  RawMatrix x_;
  Weights gate_up_, down_;
  Result y_;
  Memory id_memory_, weight_memory_;
  std::vector<int64_t> ids_;
  std::vector<float> weights_;
};

Program expect_layer(Device& device, const LayerCase& of) {
  const Layer layer(device, of);
  Program call = layer.call();
  layer.expect_right(call);
  return call;
}

TEST(Moe, RepeatsItsBitsAndFollowsNewRouting) {
  Layer layer(h100(), {});
  const Program call = layer.call();
  const std::vector<double> first = layer.expect_right(call);
  EXPECT_EQ(layer.expect_right(call), first);
  layer.reroute(2);
  EXPECT_NE(layer.expect_right(call), first);
}

TEST(Moe, TakesFourLaunchesAndHasNoRace) {
  static LaunchCounter counter;
  expect_layer(watched_by(counter), {});
  EXPECT_EQ(counter.launches, 4);
  static const RaceChecker races;
  expect_layer(races.device, {});
  races.expect_none();
}

TEST(Moe, FewChoicesAreNotSorted) {
  const LayerCase few{.tokens = 2, .choices = 2, .experts = 32, .width = 64, .hidden = 64};
  static LaunchCounter counter;
  expect_layer(watched_by(counter), few);
  EXPECT_EQ(counter.launches, 3);
  static const RaceChecker races;
  expect_layer(races.device, few);
  races.expect_none();
  expect_layer(h100(), {.weights = fp8_blocks,
                        .input_format = DType::fp8_e4m3,
                        .tokens = 3,
                        .choices = 2,
                        .experts = 48,
                        .width = 128,
                        .ids = DType::int64});
}

TEST(Moe, HasNoTokensOrNoChoices) {
  EXPECT_TRUE(expect_layer(h100(), {.tokens = 0}).products().empty());
  EXPECT_TRUE(expect_layer(h100(), {.choices = 0}).products().empty());
}

TEST(Moe, QuantizesItsInputsForBlockScaledExperts) {
  expect_layer(h100(), {.weights = fp8_blocks, .input_format = DType::fp8_e4m3, .hidden = 256});
}

TEST(Moe, GivesEachRowOneScaleAgainst4BitExperts) {
  const Program program = expect_layer(
      h100(),
      {.weights = int4_groups, .input_format = DType::fp8_e4m3, .width = 256, .hidden = 256});
  ASSERT_EQ(program.products().size(), 2);
  for (const LaunchPlan& product : program.products()) {
    EXPECT_TRUE(product.config().spec.widens_to_fp8());
    EXPECT_FALSE(product.problem().a_scales.varies_along_k());
  }
}

TEST(Moe, ComputesGptOssLayer) {
  expect_layer(
      h100(),
      {.weights = mxfp4,
       .choices = 4,
       .width = 96,
       .hidden = 160,
       .ids = DType::int64,
       .x_unit = 1.0 / 32,
       .options =
           {.gate = Gate::interleaved,
            .epilogue = {"min(gate, 7) * sigmoid(1.702 * min(gate, 7)) * (clamp(up, -7, 7) + 1)"}},
       .activation = [](double gate, double up) {
         const double limited = std::min(gate, 7.0);
         return limited / (1 + std::exp(-1.702 * limited)) * (std::clamp(up, -7.0, 7.0) + 1);
       }});
}

TEST(WideMoe, DecodesInt4Experts) {
  expect_layer(h100(), {.weights = int4_groups, .hidden = 256, .preshuffled = true});
}

TEST(WideMoe, TakesOddSizesAndStridesWithNoGateOnFewSms) {
  expect_layer(open_device("a100"),
               {.weights = {DType::f32},
                .values = DType::f32,
                .tokens = 97,
                .choices = 11,
                .width = 19,
                .hidden = 13,
                .outputs = 7,
                .ids = DType::int64,
                .by_columns = true,
                .options = {.activation = Activation::relu, .max_sms = 2},
                .activation = [](double sum, double /*same*/) { return std::max(sum, 0.0); }});
}

TEST(WideMoe, KeepsATokensBitsWhateverTheOthersAre) {
  const Layer layer(
      h100(),
      {.tokens = 150,
       .options = {.activation = Activation::silu, .batch_invariant = true, .gate = Gate::halves}});
  const std::vector<double> together = layer.expect_right(layer.call());
  // The other rows of y keep their values.
  const Program few = layer.call([](Layer::Arguments& all) {
    all.x.rows = all.routing.ids.rows = all.routing.weights.rows = all.y.rows = 3;
    h100().fill(all.y.data, 0xff, all.y.rows * all.y.columns * element_bytes(all.y.dtype));
  });
  EXPECT_EQ(layer.expect_right(few), together);
}

TEST(Moe, NamesWhatIsWrong) {
  using Arguments = Layer::Arguments;
  const Layer layer(h100(), {});
  const auto refuses = [&](const std::string& message,
                           const std::function<void(Arguments&)>& change) {
    EXPECT_THAT([&] { return layer.call(change); },
                ThrowsMessage<InvalidArgument>(HasSubstr(message)));
  };
  refuses("must be 21x3", [](Arguments& all) { all.routing.ids.rows = 20; });
  refuses("must be 21x3", [](Arguments& all) { all.routing.weights.columns = 2; });
  refuses("use int32 or int64", [](Arguments& all) { all.routing.ids.dtype = DType::f32; });
  refuses("int4: use FP8 or int8", [](Arguments& all) { all.routing.input_format = DType::int4; });
  refuses("must be 128x256", [](Arguments& all) { all.x.columns = 128; });
  refuses("must be 128x72", [](Arguments& all) { all.down.weights.rows = 64; });
  refuses("must be 21x72", [](Arguments& all) { all.y.columns = 64; });
  refuses("must be even", [](Arguments& all) { all.gate_up.weights.columns = 255; });
  refuses("must have 5", [](Arguments& all) { all.down.weights.batch = 4; });
  refuses("5 of 1x72 of bf16", [](Arguments& all) { all.down.bias.dtype = DType::f16; });
  refuses("with down as B", [](Arguments& all) { all.down.weights.dtype = DType::f16; });
  refuses("x is a null pointer", [](Arguments& all) { all.x.data = nullptr; });
  refuses("y overlaps x", [](Arguments& all) { all.x.data = all.y.data; });
  refuses("the option alpha", [](Arguments& all) { all.options.alpha = 2; });
}

TEST(Moe, SortsStablyOverSeveralRounds) {
  static const RaceChecker races;
  constexpr int tokens = 1500, choices = 3, count = tokens * choices, experts = 3;
  std::minstd_rand random(1);
  std::vector<int> ids(count), ends(experts), rows(count, -1), places(count, -1);
  for (int& id : ids) id = static_cast<int>(random() % (experts + 2)) - 1;
  const auto region = [](const std::vector<int>& of, bool written) {
    return Region{of.data(), of.size() * sizeof(int), written};
  };
  const std::array regions{region(ids, false), region(ends, true), region(rows, true),
                           region(places, true)};
  const detail::RouteParams params{{global(ids.data())},
                                   detail::FastDivisor::of(choices),
                                   count,
                                   experts,
                                   detail::ids_in_flight,
                                   global(ends.data()),
                                   global(rows.data()),
                                   global(places.data())};
  races.device.load(route_source(detail::Target::sm_90a, DType::int32, true, 256))
      ->launch({2, 1, std::as_bytes(std::span(&params, 1)), regions});
  races.expect_none();

  int row = 0;
  for (int expert = 0; expert <= experts; ++expert) {
    for (int i = 0; i < count; ++i) {
      if ((ids[i] < 0 ? experts : ids[i]) != expert) continue;
      ASSERT_EQ(rows[row++], i / choices);
      ASSERT_EQ(places[i], expert < experts ? row : 0);
    }
    EXPECT_EQ(expert < experts ? ends[expert] : count, row);
  }
}

void expect_preshuffled_layers(const char* chip, DType fp8) {
  Device& device = open_device(chip);
  for (LayerCase of : {LayerCase{.weights = as(fp8, fp8_blocks), .input_format = fp8},
                       LayerCase{.weights = mxfp4}}) {
    of.hidden = 256;
    of.preshuffled = true;
    const Program layer = expect_layer(device, of);
    for (const LaunchPlan& plan : layer.products()) {
      const check::Subject subject{device.chip(), plan.problem(), plan.config()};
      const auto object = check::amd::open_code_object(
          jit::compile_for_gpu(gemm_source(plan.config().spec), device.chip()));
      for (const auto& finding : audit(object, check::amd::expected_of(subject)).findings)
        ADD_FAILURE() << finding.message << " with " << to_string(plan.config());
    }
  }
}

TEST(WideMoe, PreshuffledExpertsAreRightAndPassTheAuditOnAmd) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  expect_preshuffled_layers("mi300x", DType::fp8_e4m3_fnuz);
  expect_preshuffled_layers("mi355x", DType::fp8_e4m3);
}

/// The small kernels and the list's keep everything, its local parameters included, in registers.
void expect_no_stack(const Chip& chip) {
  expect_clean_code(route_source(chip.target, DType::int64, false, 1024), chip);
  expect_clean_code(combine_source(chip.target, DType::bf16, DType::f32, 8), chip);
  Problem problem =
      describe({nullptr, DType::bf16, 256, 512, 512, 1}, {nullptr, DType::bf16, 512, 256, 1, 512},
               {nullptr, DType::bf16, 256, 256, 256, 1, 32, 65536}, {});
  problem.listed = true;
  const detail::Spec spec = choose_config(problem, chip).spec;
  EXPECT_FALSE(spec.alternate) << "a second consumer would have no tile";
  expect_clean_code(list_source({spec}), chip);
}

TEST(WideExpertKernels, HaveNoStackOnHopper) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  expect_no_stack(find_chip("h100"));
}

TEST(WideExpertKernels, HaveNoStackOnAmd) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  expect_no_stack(find_chip("mi300x"));
}

/// Products of bf16 into f32, whose results are exact.
class List {
 public:
  explicit List(Device& device) : device_(device) {}

  /// `orders` has r or c for each of A, B and D.
  List& add(int64_t m, int64_t n, int64_t k, std::string_view orders = "rcr") {
    const Member& member = members_.emplace_back(
        Member{drawn(device_, {nullptr, DType::bf16, m, k}, 1, orders[0] == 'c'),
               drawn(device_, {nullptr, DType::bf16, k, n}, 1, orders[1] == 'c'),
               {device_, DType::f32, m, n, orders[2] == 'c'}});
    products.push_back({member.a.view(), member.b.view(), member.d.view()});
    return *this;
  }

  /// Returns how many products had a plan of their own.
  std::size_t expect_right(const Options& options = {}) {
    const Program call = tests::program_of(add_list, device_, products, options);
    call.run(nullptr);
    for (const auto& [a, b, d] : members_) {
      const int64_t n = d.view().columns;
      std::vector<double> wanted(d.view().rows * n);
      for (int64_t i = 0; i < std::ssize(wanted); ++i) {
        for (int64_t k = 0; k < b.view().rows; ++k)
          wanted[i] += options.alpha * a.at(0, i / n, k) * b.at(0, k, i % n);
        if (options.activation == Activation::relu) wanted[i] = std::max(wanted[i], 0.0);
      }
      EXPECT_TRUE(d.values() == wanted)
          << fmt::format("{}x{}x{} on {}", d.view().rows, n, b.view().rows, device_.name());
    }
    return call.products().size();
  }

  std::vector<ListedProduct> products;

 private:
  struct Member {
    RawMatrix a, b;
    Result d;
  };
  Device& device_;
  std::deque<Member> members_;
};

TEST(List, SharesALaunchForEachKindAndEachFullTable) {
  static LaunchCounter counter;
  Device& device = watched_by(counter);
  List list(device);
  list.add(0, 8, 8).add(8, 0, 8).add(150, 72, 136).add(1, 200, 8).add(70, 4, 264);
  list.add(24, 33, 40, "ccr").add(136, 70, 8, "ccr");
  EXPECT_EQ(list.expect_right(), 0);
  EXPECT_EQ(counter.launches, 2);

  List many(device);
  for (int64_t i = 1; i <= 57; ++i) many.add(i, 8, 8 * (i % 5 + 1));
  counter.launches = 0;
  EXPECT_EQ(many.expect_right(), 0);
  EXPECT_EQ(counter.launches, 2);
}

TEST(List, HasNoRace) {
  static const RaceChecker races;
  EXPECT_EQ(List(races.device).add(150, 72, 136).add(1, 200, 8).add(70, 4, 264).expect_right(), 0);
  races.expect_none();
}

TEST(WideList, LeavesOutWhatNeedsACopyOrASplit) {
  List list(h100());
  list.add(16, 16, 64).add(24, 8, 32).add(8, 8, 0).add(9, 8, 13).add(8, 8, 4096);
  EXPECT_EQ(list.expect_right(), 3);
  EXPECT_EQ(List(h100()).add(16, 16, 64).add(24, 8, 32).expect_right({.max_sms = 1}), 2);
}

TEST(WideList, KeepsItsOptionsOnEachKindOfChip) {
  for (const char* chip : {"h100", "mi300x", "rx9070xt"}) {
    List list(open_device(chip));
    list.add(72, 40, 72, "rrc").add(8, 136, 16, "rrc").add(132, 8, 40, "rrc");
    const char* config = chip[0] == 'h' ? "swap=1,tile=128x64x64,waves=8x1" : "swap=0";
    EXPECT_EQ(list.expect_right({.alpha = 0.5, .activation = Activation::relu, .config = config}),
              0);
  }
}

TEST(List, NamesTheProductAtFault) {
  List list(h100());
  list.add(8, 8, 8).add(8, 8, 8).add(8, 8, 8);
  const auto refuses = [&](const std::string& message, const ListedProduct& last,
                           const Options& options = {}) {
    const std::vector products{list.products[0], list.products[1], last};
    EXPECT_THAT([&] { return tests::program_of(add_list, h100(), products, options); },
                ThrowsMessage<InvalidArgument>(HasSubstr(message)));
  };
  const auto [a, b, d] = list.products[2];
  refuses("product 2: B is 8x8, but the product needs 4x8", {{a.data, a.dtype, 8, 4, 8, 1}, b, d});
  refuses("product 0's D overlaps product 2's D", {a, b, list.products[0].d});
  refuses("product 1's D overlaps product 2's A",
          {{list.products[1].d.data, a.dtype, 8, 8, 8, 1}, b, d});
  refuses("product 2's B is a null pointer", {a, {nullptr, b.dtype, 8, 8, 8, 1}, d});
  refuses("the option gate", {a, b, d}, {.gate = Gate::halves});
}

}  // namespace
}  // namespace gemmloom::tests
