// Gates, users' expressions and FP8 outputs, against a plain reference in f64.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <functional>
#include <optional>

#include "backend/emulator/device.hpp"
#include "check/checker.hpp"
#include "kernel/clean_code.hpp"
#include "kernel/plain_matrix.hpp"
#include "plan/launch_plan.hpp"
#include "select/coding.hpp"
#include "select/selector.hpp"
#include "support/amd_tools.hpp"
#include "support/sample.hpp"

namespace gemmloom::tests::plain {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// What an expression sees. `x` is the sum, or the gate's.
struct Seen {
  double x, up, scalar, row, column, full;
};

struct Formula {
  std::string text{};
  std::function<double(Seen)> value{};
  bool reads_tensors = false;
  double error = 0;  // beside the rounding of D, and relative from 1 up
};

/// All its numbers are small multiples of powers of two, so its sums are exact.
struct Case {
  std::string config{};
  Gate gate = Gate::none;
  Formula formula{};
  DType output = DType::f32;
  std::optional<Blocks> blocks{};
  bool addends = true;  // a bias, a residual and, with no gate, C
  Activation activation = Activation::relu;
  int64_t m = 70, n = 144, k = 200, batch = 1;  // n is D's
  Order order{};
  DType input = DType::bf16;  // codes get a scale for each row and column
  const char* chip = "h100";
  bool batch_invariant = false;
  bool emulate = false;
};

class Product {
 public:
  explicit Product(Case of) : of_(std::move(of)) {
    options_ = {.alpha = 0.25,
                .config = of_.config,
                .batch_invariant = of_.batch_invariant,
                .gate = of_.gate};
    if (of_.formula.text.empty()) options_.activation = of_.activation;
    options_.epilogue.expression = of_.formula.text;
    if (of_.formula.reads_tensors) {
      options_.epilogue.tensors = {{"s", scalar_.view()},
                                   {"row", row_.view()},
                                   {"NULL", column_.view()},
                                   {"full_2", full_.view()}};
    }
    if (of_.addends) {
      options_.beta = gated() ? 0 : 2;
      options_.c = c_.view();
      options_.bias = bias_.view();
      options_.residual = residual_.view();
    }
    if (is_code(of_.input)) {
      options_.a_scales = {row_.view(), 1, 0};
      options_.b_scales = {b_scales_.view(), 0, 1};
    }
    if (of_.blocks)
      options_.d_scales = {scales_.view(), blocks().rows, blocks().columns, blocks().rule};
  }

  [[nodiscard]] Problem problem() const {
    return describe(a_.view(), b_.view(), d_.view(), options_);
  }

  void run(const LaunchPlan& plan) const {
    plan.device().with_workspace(plan.workspace_bytes(), nullptr, [&](void* workspace) {
      plan.run(operands_of(a_.view(), b_.view(), d_.view(), options_), nullptr, workspace);
    });
  }

  /// Returns whether the plan quantised in a later launch.
  bool expect_right() {
    const LaunchPlan plan = plan_for(device_, problem(), options_);
    SCOPED_TRACE(fmt::format("{} {}", of_.chip, to_string(plan.config())));
    run(plan);
    std::vector<double> wanted;
    d_.each([&](int64_t b, int64_t i, int64_t j) { wanted.push_back(result(b, i, j)); });
    const auto at = [&](int64_t b, int64_t i, int64_t j) {
      return wanted[(b * of_.m + i) * of_.n + j];
    };
    if (of_.blocks) {
      blocks().expect(at, d_, scales_);
    } else {
      d_.download();
      int wrong = 0;
      d_.each([&](int64_t b, int64_t i, int64_t j) {
        const double exact = rounded(of_.output, at(b, i, j));
        const double allowed = of_.formula.error * std::max(std::abs(exact), 1.0);
        if (std::abs(d_(b, i, j) - exact) <= allowed || ++wrong > 3) return;
        ADD_FAILURE() << b << "," << i << "," << j << " is " << d_(b, i, j) << ", not " << exact;
      });
      EXPECT_TRUE(d_.gaps_are_intact());
    }
    return quantizes_later(plan.config().spec, plan.problem());
  }

 private:
  [[nodiscard]] bool gated() const { return of_.gate != Gate::none; }
  [[nodiscard]] Blocks blocks() const { return of_.blocks.value_or(Blocks{}); }

  Array small(DType dtype, int64_t rows, int64_t columns, Order order = {}) {
    return Array(device_, dtype, rows, columns, order, of_.batch).fill_small(++seed_, 0.5);
  }

  [[nodiscard]] double sum(int64_t b, int64_t i, int64_t column) const {
    double total = 0;
    for (int64_t k = 0; k < of_.k; ++k) total += a_(b, i, k) * b_(b, k, column);
    if (is_code(of_.input)) total *= row_(b, i, 0) * b_scales_(b, 0, column);
    return options_.alpha * total + options_.beta * c_(b, i, column) +
           (of_.addends ? bias_(b, 0, column) : 0);
  }

  [[nodiscard]] double result(int64_t b, int64_t i, int64_t j) const {
    const bool paired = of_.gate == Gate::interleaved;
    const double x = sum(b, i, paired ? 2 * j : j);
    const double up = gated() ? sum(b, i, paired ? 2 * j + 1 : of_.n + j) : 1;
    const double residual = of_.addends ? residual_(b, i, j) : 0;
    if (!of_.formula.value)
      return (of_.activation == Activation::relu ? std::max(x, 0.0) : x) * up + residual;
    return residual + of_.formula.value({x, up, scalar_(b, 0, 0), row_(b, i, 0), column_(b, 0, j),
                                         full_(b, i, j)});
  }

  Case of_;
  Device& device_ = open_device(of_.chip, of_.emulate);
  unsigned seed_ = 0;
  int64_t width_ = gated() ? 2 * of_.n : of_.n;
  DType addend_ = is_code(of_.output) ? DType::bf16 : of_.output;
  Array a_ = small(of_.input, of_.m, of_.k), b_ = small(of_.input, of_.k, width_, {true});
  Array c_ = small(addend_, of_.m, of_.n), bias_ = small(addend_, 1, width_);
  Array residual_ = small(addend_, of_.m, of_.n), b_scales_ = small(DType::f32, 1, width_);
  Array scalar_ = small(DType::f32, 1, 1), row_ = small(DType::f32, of_.m, 1);
  Array column_ = small(DType::bf16, 1, of_.n), full_ = small(DType::f16, of_.m, of_.n, {true, 1});
  Array d_{device_, of_.output, of_.m, of_.n, of_.order, of_.batch};
  Array scales_ = blocks().scales_for(device_, d_.view());
  Options options_;
};

bool expect_right(const Case& of) { return Product(of).expect_right(); }

constexpr const char* wide_tile = "tile=128x256x64,swap=0,split_k=1,stream_k=0,cluster=1x1";

TEST(Gate, IsRightOnWgmma) {
  expect_right({.config = wide_tile + std::string(",store=tma"),
                .gate = Gate::halves,
                .output = DType::bf16,
                .n = 200,
                .batch = 2});
  expect_right({.config = "tile=128x64x64,waves=4x1,swap=1,store=tma",
                .gate = Gate::interleaved,
                .output = DType::bf16});
  expect_right({.config = "tile=64x80x64,swap=0,reduction=cluster,split_k=2",
                .gate = Gate::interleaved,
                .activation = Activation::none,
                .n = 77});
  expect_right({.config = "tile=256x16x64,waves=8x1,swap=1,reduction=workspace,split_k=3",
                .gate = Gate::halves,
                .m = 5,
                .n = 301});
}

TEST(Gate, IsRightOnOtherInstructions) {
  expect_right({.config = "pipeline=async,swap=0", .gate = Gate::halves, .chip = "a100"});
  expect_right({.gate = Gate::interleaved, .output = DType::f64, .k = 24, .input = DType::f64});
  expect_right({.config = "swap=0,mma=32x32x8", .gate = Gate::interleaved, .chip = "mi300x"});
  expect_right({.config = "swap=1,mma=16x16x32", .gate = Gate::halves, .chip = "mi355x"});
}

TEST(Gate, GivesEachHalfItsOwnScales) {
  expect_right({.config = "swap=0", .gate = Gate::interleaved, .k = 64, .input = DType::fp8_e4m3});
  expect_right({.config = "swap=1", .gate = Gate::halves, .k = 64, .input = DType::fp8_e4m3});
}

TEST(Gate, HasNoSecondLaunch) {
  EXPECT_THAT([] { expect_right({.config = "reduction=launch", .gate = Gate::halves}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("reduction=launch cannot apply a gate")));
}

const Formula with_tensors{
    "(acc > row ? acc * s : 1/2) + NULL\n - max(full_2, 0.25f)",
    [](Seen v) { return (v.x > v.row ? v.x * v.scalar : 0.5) + v.column - std::max(v.full, 0.25); },
    true};
const Formula gpt_oss{"min(gate, 7) * sigmoid(1.702 * min(gate, 7)) * (clamp(up, -7, 7.0) + 1)",
                      [](Seen v) {
                        const double g = std::min(v.x, 7.0);
                        return g / (1 + std::exp(-1.702 * g)) * (std::clamp(v.up, -7.0, 7.0) + 1);
                      },
                      false, 1e-5};

TEST(Expression, ReadsEachKindOfTensor) {
  for (const char* config : {"swap=0,split_k=1", "swap=1,split_k=1", "swap=1,reduction=launch"})
    expect_right({.config = config, .formula = with_tensors, .n = 141, .batch = 2});
  expect_right({.formula = with_tensors, .chip = "mi300x"});
}

TEST(Expression, SetsItsOutputs) {
  for (const auto& [config, n] : {std::pair("swap=0,tile=64x128x64,split_k=1", 144),
                                  {"swap=0,split_k=1", 141},
                                  {"swap=1,split_k=1", 144},
                                  {"reduction=launch", 144}}) {
    constexpr int64_t m = 70, k = 256;
    Device& device = open_device("h100");
    Array a(device, DType::bf16, m, k), b(device, DType::bf16, k, n), d(device, DType::f32, m, n);
    Array given(device, DType::bf16, m, n), kept(device, DType::f16, m, n);
    Array other(device, DType::f32, m, n);
    a.fill([](auto, int64_t i, int64_t j) { return j == 3 ? i : j == 200 ? 1 : 0; });
    b.fill([](auto, int64_t i, int64_t j) { return i == 3 ? 2 : -j; });
    given.fill([](auto, int64_t i, int64_t j) { return (7 * i + j) % 101; });
    matmul(a.view(), b.view(), d.view(),
           {.config = config,
            .epilogue = {"kept = acc; other = acc * given; relu(acc) + given",
                         {{"given", given.view()}},
                         {{"kept", kept.view()}, {"other", other.view()}}}});
    for (Array* result : {&d, &kept, &other}) result->download();
    for (int64_t at = 0; at < m * n; ++at) {
      const int64_t i = at / n, j = at % n, sum = 2 * i - j, term = (7 * i + j) % 101;
      ASSERT_EQ(kept(0, i, j), sum) << config;
      ASSERT_EQ(other(0, i, j), sum * term) << config;
      ASSERT_EQ(d(0, i, j), std::max<int64_t>(sum, 0) + term) << config;
    }
  }
}

TEST(Expression, MustSetEachOutputAndCannotReadIt) {
  const View square{nullptr, DType::f32, 8, 8, 8, 1};
  for (const auto& [text, cause] : {std::pair("acc", "the next output, 'kept', is missing"),
                                    {"kept = acc", "a ';' is missing"},
                                    {"kept = acc; kept", "'kept' is not declared"}}) {
    const Options options{.epilogue = {text, {}, {{"kept", square}}}};
    EXPECT_THAT([&] { Plan(square, square, square, options); },
                ThrowsMessage<InvalidArgument>(HasSubstr(cause)));
  }
}

TEST(Expression, GivesGptOssItsActivation) {
  expect_right({.gate = Gate::interleaved, .formula = gpt_oss});
}

/// Passes each value through an exact product with 1, as `acc`.
Array evaluated(const std::string& text, const Array& values, const Array& choice) {
  Array one(open_device(), DType::f32, choice.view().rows, 1);
  Array d(open_device(), DType::f32, choice.view().rows, values.view().columns);
  matmul(one.fill([](auto...) { return 1; }).view(), values.view(), d.view(),
         {.config = "tile=32x32x16", .epilogue = {text, {{"f", choice.view()}}}});
  d.download();
  return d;
}

TEST(Expression, FunctionsMatchTheirDefinitions) {
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  const std::vector<std::pair<std::string, std::function<double(double)>>> functions{
      {"tanh(acc)", [](double x) { return std::tanh(x); }},
      {"exp(acc)", [](double x) { return std::exp(x); }},
      {"sqrt(abs(acc))", [](double x) { return std::sqrt(std::abs(x)); }},
      {"rsqrt(acc)", [](double x) { return 1 / std::sqrt(x); }},
      {"erf(acc)", [](double x) { return std::erf(x); }},
      {"pow(acc, 1.5)", [](double x) { return std::pow(x, 1.5); }},
      {"pow(acc, -1)", [](double x) { return 1 / x; }},
      {"sigmoid(acc)", logistic},
      {"silu(acc)", [&](double x) { return x * logistic(x); }},
      {"log(acc)", [](double x) { return std::log(x); }},
      {"relu(-acc)", [](double x) { return x > 0 ? 0 : -x; }},
      {"gelu(acc)", [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
      {"gelu_tanh(acc)",
       [&](double x) { return x * logistic(1.5957691216 * (x + 0.044715 * x * x * x)); }},
      {"clamp(acc, -1, 2.5e-1)", [](double x) { return std::clamp(x, -1.0, 0.25); }},
      {"float(acc > 0 and not false) / (acc > 1)",
       [](double x) { return x > 1   ? 1
                             : x > 0 ? INFINITY
                                     : NAN; }},
      {"acc / (65536 * 65536) * 0x1p32", [](double x) { return x; }},
      {"2147483647 + 1 > 0 ? .5f : 1E+1", [](double /*x*/) { return 0.5; }},
      {"1/0", [](double /*x*/) { return INFINITY; }}};
  std::string text;
  for (std::size_t i = 0; i < functions.size(); ++i)
    text += fmt::format("f == {} ? {} : ", i, functions[i].first);
  Array values(open_device(), DType::f32, 1, 600),
      choice(open_device(), DType::f32, std::ssize(functions), 1);
  values.fill([](auto, auto, int64_t j) {
    return j == 0 ? NAN : std::pow(static_cast<double>(j - 300) / 120, 3);
  });
  const Array found =
      evaluated(text + "0", values, choice.fill([](auto, int64_t i, auto) { return i; }));
  found.each([&](auto, int64_t i, int64_t j) {
    const double x = values(0, 0, j), wanted = functions[i].second(x);
    const double size = i < 9 ? std::abs(wanted) : std::max(std::abs(wanted), 1.0);
    ASSERT_TRUE(same(found(0, i, j), wanted) || std::abs(found(0, i, j) - wanted) <= 2e-6 * size)
        << functions[i].first << " of " << x << " is " << found(0, i, j);
  });
}

TEST(Expression, WhatIsNotArithmeticIsRefused) {
  const View square{nullptr, DType::f32, 8, 8, 8, 1};
  const auto expect = [&](const char* cause, const Options& options) {
    EXPECT_THAT([&] { Plan(square, square, square, options); },
                ThrowsMessage<InvalidArgument>(HasSubstr(cause)))
        << options.epilogue.expression;
  };
  for (const auto& [text, cause] : std::vector<std::pair<std::string, const char*>>{
           {"acc * scael", "character 7: 'scael' is not declared"},
           {"gate * up", "'gate' is not declared"},
           {"return acc", "'return' is not declared"},
           {"acc;", "';' is not allowed"},
           {"acc\n#if 0", "'#' is not allowed"},
           {"acc // twice", "comment"},
           {"acc /* twice", "comment"},
           {"acc \\", "is not allowed"},
           {"\"acc", "is not allowed"},
           {"acc[0]", "'[' is not allowed"},
           {"::exp(acc)", "'::' is not allowed"},
           {"acc) + (acc", "closes nothing"},
           {"relu(acc", "a ')' is missing"},
           {"acc ** 2", "'**' is not allowed"},
           {"(float*)0", "the '(' of float is missing"},
           {"&acc", "'&' is not allowed"},
           {"acc +", "character 6: a value is missing"},
           {"min(acc)", "an argument of min is missing"},
           {"min(acc, 1, 2)", "min takes 2 arguments"},
           {"acc = 1", "'=' is not allowed"},
           {"relu", "the '(' of relu is missing"},
           {"acc acc", "an operator is missing"},
           {"acc ? 1", "a ':' is missing"},
           {"0 < acc < 6 ? acc : 0", "comparisons do not chain"},
           {"acc < 1 == acc < 2", "comparisons do not chain"},
           {"!acc < 0", "unclear what is negated"},
           {"not acc - 1", "unclear what is negated"},
           {"acc * 0,25", "decimals follow a point"},
           {"relu(acc * 0,25)", "decimals follow a point"},
           {"acc * 010", "octal"},
           {"acc * 1e39", "out of f32's range"},
           {"acc * 1u", "'1u' is not a number"},
           {"acc * 1.2.3", "'1.2.3' is not a number"},
           {"acc \u00d7 2", "ASCII"},
           {std::string("acc\0", 4), "in the expression"},
           {std::string(40, '(') + "acc" + std::string(40, ')'), "nest 32 deep"},
           {"acc" + std::string(1022, ' '), "can have 1024"}}) {
    expect(cause, {.epilogue = {text}});
  }
  for (const char* name : {"", "2x", "a b", "_x", "x)", "acc", "up", "not", "float"})
    expect("cannot be called", {.epilogue = {"acc", {{name, square}}}});
  expect("two tensors are", {.epilogue = {"acc", {{"x", square}, {"x", square}}}});
  expect("no expression", {.epilogue = {"", {{"x", square}}}});
  expect("call relu() in it", {.activation = Activation::relu, .epilogue = {"acc"}});
  const View f64{nullptr, DType::f64, 8, 8, 8, 1};
  EXPECT_THAT([&] { Plan(f64, f64, f64, {.epilogue = {"acc"}}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("f64 cannot have one")));
}

constexpr DType fp8 = DType::fp8_e4m3;
const Blocks by_128{1, 128, ScaleRule::ratio, DType::f32, {true}};
const Blocks mx{1, 32, ScaleRule::round_up, DType::e8m0};

TEST(Fp8Output, AWaveThatHoldsABlockScalesIt) {
  for (const Case& of : std::vector<Case>{
           {.config = wide_tile, .output = fp8, .blocks = by_128, .n = 400, .batch = 2},
           {.config = wide_tile, .gate = Gate::halves, .output = fp8, .blocks = by_128},
           {.config = "tile=64x192x64,swap=0,reduction=workspace,split_k=2",
           .gate = Gate::interleaved,
           .output = DType::fp8_e5m2,
           .blocks = mx,
           .n = 141},
           {.config = "tile=64x128x64,swap=0,reduction=cluster,split_k=2",
           .output = fp8,
           .blocks = by_128,
           .n = 100},
           {.config = "swap=0,tile=64x64x32,mma=16x16x16",
           .output = DType::fp8_e4m3_fnuz,
           .blocks = mx,
           .chip = "mi300x"},
           {.config = "swap=0,tile=64x64x32,mma=32x32x16",
           .output = fp8,
           .blocks = mx,
           .m = 80,
           .order = {true},
           .chip = "mi355x"}}) {
    EXPECT_FALSE(expect_right(of)) << of.config;
  }
}

TEST(Fp8Output, OtherBlocksAreScaledByALaterLaunch) {
  for (const Case& of : std::vector<Case>{
           {.config = "swap=1", .gate = Gate::halves, .output = fp8, .blocks = by_128, .batch = 2},
           {.config = "reduction=launch",
           .formula = with_tensors,
           .output = fp8,
           .blocks = mx,
           .n = 141},
           {.config = "sms=3", .output = fp8, .blocks = Blocks{}, .m = 270, .order = {true}},
           {.output = fp8, .blocks = Blocks{1, 0}, .m = 3, .n = 1000, .batch_invariant = true}}) {
    EXPECT_TRUE(expect_right(of)) << of.config;
  }
}

TEST(Fp8Output, GivenScalesAndPlainCastsNeedNoLaterLaunch) {
  const auto given = [](int64_t rows, int64_t columns) {
    return Blocks{rows, columns, ScaleRule::given};
  };
  for (const Case& of : std::vector<Case>{
           {.config = "swap=1,tile=64x128x64,store=tma", .output = fp8},
           {.config = wide_tile, .gate = Gate::halves, .output = fp8},
           {.config = wide_tile, .output = fp8, .blocks = given(32, 96), .n = 400},
           {.config = "swap=1,split_k=1", .output = fp8, .blocks = given(5, 7), .n = 141},
           {.config = "swap=1,reduction=launch", .output = fp8, .blocks = given(0, 16)},
           {.output = fp8, .blocks = given(0, 0), .chip = "rx9070xt"}}) {
    EXPECT_FALSE(expect_right(of)) << of.config;
  }
}

TEST(Fp8Output, TilesMayEndInTheMiddleOfAVector) {
  for (const char* tile : {"64x8x64", "64x24x64", "64x136x64"}) {
    const std::string config = fmt::format("pipeline=specialized,reduction=none,tile={}", tile);
    expect_right({.config = config + ",swap=0", .output = fp8, .n = 288});
    expect_right({.config = config + ",swap=1", .output = fp8, .m = 288, .order = {true}});
  }
  expect_right({.config = "pipeline=specialized,reduction=none,tile=64x48x64,swap=0",
                .gate = Gate::halves,
                .output = fp8});
}

TEST(Fp8Output, HasNoRace) {
  for (const Case& of : std::vector<Case>{{.config = wide_tile,
                        .gate = Gate::halves,
                        .output = fp8,
                        .blocks = by_128,
                        .emulate = true},
                                          {.config = "sms=1",
                                          .output = fp8,
                                          .blocks = Blocks{1, 0},
                                          .m = 5,
                                          .n = 1000,
                                          .emulate = true},
                                          {.config = "sms=3",
                                          .output = fp8,
                                          .blocks = Blocks{},
                                          .m = 270,
                                          .order = {true},
                                          .emulate = true}}) {
    check::Findings findings(false);
    check::Tally tally;
    const auto checker = check::make_checker(findings, tally);
    const auto device = emulator::make_device(find_chip(of.chip), {.observer = checker.get()});
    const Product product(of);
    product.run(LaunchPlan(*device, product.problem(),
                           choose_config(product.problem(), device->chip(), of.config)));
    EXPECT_FALSE(tally.empty());
    for (const check::Finding& finding : findings.all()) ADD_FAILURE() << to_string(finding);
  }
}

TEST(WideFusion, DrawnProductsAreRightInAnyConfiguration) {
  std::mt19937 random(7);
  const auto pick = [&](const auto& choices) { return choices[random() % std::size(choices)]; };
  constexpr const char* chips[] = {"h100",   "h100",      "h100",     "a100",    "mi300x",
                                   "mi355x", "rx7900xtx", "rx9070xt", "rx6900xt"};
  constexpr int64_t extents[] = {1, 7, 32, 80, 144, 272}, depths[] = {0, 64, 200, 520};
  constexpr int64_t block_rows[] = {0, 1, 1, 1, 16}, block_columns[] = {0, 1, 16, 32, 32, 128};
  constexpr DType inputs[] = {DType::bf16, DType::bf16, fp8, DType::int8};
  constexpr DType outputs[] = {DType::bf16, fp8, fp8, DType::fp8_e5m2_fnuz};
  const Formula gated_tensors{
      "gate * s - up * row + NULL * full_2",
      [](Seen v) { return v.x * v.scalar - v.up * v.row + v.column * v.full; }, true};
  for (int draw = 0; draw < 48; ++draw) {
    Case of{.gate = static_cast<Gate>(draw % 3),
            .output = pick(outputs),
            .addends = random() % 2 == 0,
            .m = pick(extents),
            .n = pick(extents),
            .k = pick(depths),
            .batch = 1 + draw % 2,
            .order = {random() % 3 == 0},
            .input = pick(inputs),
            .chip = pick(chips)};
    if (of.k == 0) of.input = DType::bf16;
    if (random() % 3 == 0) of.formula = of.gate == Gate::none ? with_tensors : gated_tensors;
    if (is_code(of.output))
      of.blocks = {pick(block_rows), pick(block_columns), static_cast<ScaleRule>(random() % 4)};
    const std::vector<Candidate> all = rank_configs(Product(of).problem(), find_chip(of.chip), "");
    of.config = to_string(
        all[random() % (draw % 2 == 0 ? all.size() : std::min<std::size_t>(all.size(), 30))]
            .config);
    SCOPED_TRACE(fmt::format("draw {}", draw));
    if (!is_sampled(draw)) continue;
    EXPECT_NO_THROW(expect_right(of)) << of.config;
  }
}

/// The problem of `of`, as large as a model's.
Problem enlarged(const Case& of) {
  Problem problem = Product(of).problem();
  problem.m = problem.k = 4096;
  problem.n = 8192;
  problem.a.row_stride = problem.b.column_stride = problem.k;
  problem.d.row_stride = problem.residual.row_stride = problem.c.row_stride = problem.d_columns();
  return problem;
}

TEST(Fp8Output, LargeProductsChooseTheFusedForm) {
  for (const Gate gate : {Gate::none, Gate::halves}) {
    for (const Blocks& blocks : {by_128, mx}) {
      const Problem problem = enlarged({.gate = gate, .output = fp8, .blocks = blocks});
      const Config config = choose_config(problem, find_chip("h100"), "");
      EXPECT_FALSE(quantizes_later(config.spec, problem)) << to_string(config);
    }
  }
}

const std::vector<Case> usual_cases{
    {.gate = Gate::halves, .output = DType::bf16, .addends = false, .activation = Activation::silu},
    {.gate = Gate::halves,
     .output = fp8,
     .blocks = by_128,
     .addends = false,
     .activation = Activation::silu},
    {.formula = with_tensors, .output = DType::bf16, .addends = false},
    {.gate = Gate::interleaved, .formula = gpt_oss, .output = DType::bf16},
    {.output = fp8, .blocks = by_128, .addends = false, .activation = Activation::gelu},
    {.output = fp8, .blocks = mx, .addends = false},
    {.output = fp8, .blocks = Blocks{0, 0, ScaleRule::given}, .addends = false}};

void expect_clean_on(const char* chip_name, const std::string& request, std::size_t cases) {
  const Chip chip = find_chip(chip_name);
  for (std::size_t i = 0; i < cases; ++i) {
    const Problem problem = enlarged(usual_cases[i]);
    const Config config = choose_config(problem, chip, request);
    SCOPED_TRACE(fmt::format("case {} on {}: {}", i, chip_name, to_string(config)));
    for (const KernelSource& source : plan_sources(problem, chip, config))
      expect_clean_code(source, chip);
  }
}

TEST(FusedCode, IsCleanOnHopper) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  expect_clean_on("h100", wide_tile, 3);
}

// Promoted sums leave few registers to spare.
TEST(FusedCode, BlockScaledFp8InAndOutIsClean) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  Problem problem = enlarged(usual_cases[1]);
  problem.input = problem.b_input = fp8;
  problem.a_scales = {
      .rows = 4096, .columns = 32, .block_rows = 1, .block_k = 128, .values = {32, 1}};
  problem.b_scales = {
      .rows = 64, .columns = 32, .block_rows = 128, .block_k = 128, .values = {32, 1}};
  const Chip chip = find_chip("h100");
  expect_clean_code(gemm_source(choose_config(problem, chip, "tile=128x256x128,swap=0").spec),
                    chip);
}

TEST(WideFusedCode, IsCleanAtHoppersLargeTiles) {
  if (!jit::nvrtc_available()) GTEST_SKIP() << "no NVRTC";
  for (const char* request : {"tile=128x256x64", "tile=256x128x64", "tile=128x128x64"})
    expect_clean_on("h100", request, usual_cases.size());
}

TEST(WideFusedCode, IsCleanOnMfma) {
  GEMMLOOM_NEEDS_AMD_TOOLS();
  for (const char* chip : {"mi300x", "mi355x"}) expect_clean_on(chip, "", usual_cases.size());
}

}  // namespace
}  // namespace gemmloom::tests::plain
