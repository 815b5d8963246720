// Whatever the product and the configuration, the selector gives a kernel or a reason.
#include <atomic>
#include <random>

#include "plan/launch_plan.hpp"
#include "select/pipelines.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  bool one_in(unsigned count) { return random_() % count == 0; }
  template <class T>
  T any(std::initializer_list<T> choices) {
    return *(choices.begin() + random_() % choices.size());
  }

  /// It may contradict itself.
  Fields product() {
    const auto extent = [&] { return any({1, 2, 8, 30, 64, 96, 256, 1000, 4096}); };
    const int m = extent(), n = extent();
    Fields fields = with_shape({}, m, n, one_in(40) ? any({0, 1 << 17}) : extent());
    const auto maybe = [&](unsigned odds, const char* name,
                           std::initializer_list<const char*> values) {
      if (one_in(odds)) fields[name] = any(values);
    };
    const auto blocks = {"1x32", "1x128", "128x128", "1xall", "allxall", "1x64", "1x48", "16x16"};
    if (one_in(3)) {
      fields["dtype"] = any({"int8", "fp8_e4m3", "fp8_e4m3_fnuz", "mxfp8", "mxfp4", "int4"});
      if (!fields["dtype"].starts_with("mx"))
        fields["a_block"] = any(blocks), fields["b_block"] = any(blocks);
    } else {
      fields["dtype"] = any({"bf16", "bf16", "f16", "f32", "f64"});
      maybe(2, "b_dtype", {"int4", "int8", "fp8_e5m2", "nvfp4"});
      if (fields.contains("b_dtype") && fields["b_dtype"] != "nvfp4")
        fields["b_block"] = any(blocks);
    }
    maybe(4, "layout", {"rr", "cr", "cc", "rcc"});
    maybe(4, "precision", {"tf32", "fast_sums"});
    maybe(3, "gate", {"halves", "interleaved"});
    maybe(4, "bias", {"1"});
    maybe(8, "zero_points", {"1"});
    maybe(12, "group_index", {"1"});
    maybe(4, "batch_invariant", {"1"});
    maybe(8, "max_sms", {"1", "7"});
    maybe(8, "gather", {"5", "3000"});
    maybe(5, "experts", {"1", "8"});
    if (fields.contains("experts")) maybe(2, "grouping", {"masked", "depth"});
    maybe(6, "out_dtype", {"f32", "fp8_e4m3"});
    if (one_in(2) && fields.contains("out_dtype")) fields["d_block"] = any(blocks);
    return fields;
  }

  std::string request() {
    std::string text;
    const auto maybe = [&](unsigned odds, const char* key, std::initializer_list<int> values,
                           int count = 1) {
      if (!one_in(odds)) return;
      text += fmt::format(",{}={}", key, any(values));
      while (--count > 0) text += fmt::format("x{}", any(values));
    };
    if (one_in(2))
      text = fmt::format("pipeline={}", pipelines[random_() % std::size(pipelines)].name);
    maybe(2, "waves", {1, 1, 2, 2, 3, 4, 8, 12, 16}, 2);
    maybe(2, "tile", {1, 7, 8, 16, 24, 32, 64, 64, 128, 128, 192, 256, 512}, 3);
    maybe(8, "mma", {1, 8, 16, 32, 64}, 3);
    maybe(5, "cluster", {1, 2, 3, 8}, 2);
    maybe(5, "stages", {1, 2, 3, 32});
    maybe(4, "swap", {0, 1});
    maybe(5, "split_k", {1, 2, 7, 1000});
    maybe(8, "stream_k", {0, 1, 1000});
    maybe(8, "preshuffle", {0, 1});
    maybe(8, "sms", {1, 3, 4096});
    maybe(8, "band", {1, 4096});
    maybe(8, "launches", {1, 256});
    if (one_in(4)) {
      text += any({",reduction=cluster", ",reduction=launch", ",reduction=workspace", ",store=tma",
                   ",consumers=alternating", ",decode=copy", ",decode=registers",
                   ",scheduler=interwave"});
    }
    return text;
  }

 private:
  std::mt19937 random_;
};

void plan_drawn_products(unsigned first_seed, unsigned count) {
  std::atomic<int> planned = 0, refused = 0;
  jit::parallel_for(count, [&](std::size_t i) {
    if (!is_sampled(i)) return;
    Dice dice(first_seed + i);
    const Chip chip = find_chip(dice.any({"h100", "h100", "a100", "rtx4090", "sm_100", "mi300x",
                                          "mi355x", "rx6900xt", "rx7900xtx", "rx9070xt"}));
    const Fields fields = dice.product();
    Workload workload;
    try {
      workload = tools::parse_workload(fields);
    } catch (const Error&) {
      return;
    }
    for (const std::string& request :
         {std::string(), dice.request(), dice.request(), dice.request()}) {
      try {
        const Config config = choose_config(workload.problem, chip, request, workload.limits);
        EXPECT_FALSE(plan_sources(workload.problem, chip, config).empty());
        ++planned;
      } catch (const InvalidArgument& error) {
        ++refused;
        EXPECT_NE(request, "") << make_product(fields, Config{}).story << ": " << error.what();
        EXPECT_FALSE(std::string_view(error.what()).ends_with(": "))
            << "no reason in " << error.what();
      }
    }
  });
  EXPECT_GT(planned, count / 16);
  EXPECT_GT(refused, count / 16);
}

TEST(DrawnRequests, GiveAKernelOrAReason) { plan_drawn_products(0, 400); }
TEST(WideDrawnRequests, GiveAKernelOrAReason) { plan_drawn_products(1000, 8000); }

TEST(DrawnRequests, AGateWithScalesOnTooFewWavesIsRight) {
  const Fields fields{{"b_dtype", "int4"}, {"b_block", "1x128"}, {"gate", "halves"}};
  expect_right({make_product(with_shape(fields, 40, 128, 256), "waves=2x2")});
}

TEST(DrawnRequests, BatchInvarianceFindsAnInstructionForShallowBlocks) {
  const Fields fields{{"dtype", "int8"}, {"a_block", "1x32"}, {"b_block", "1x32"}};
  Device& device = open_device("mi300x", true);
  std::vector<Product> products;
  for (const int m : {3, 130}) {
    const Fields sized = with_shape(fields, m, 64, 256);
    products.push_back(make_product(
        sized, choose_config(tools::parse_workload(sized).problem, device.chip(), "", {true})));
  }
  EXPECT_EQ(instruction_shape(products[0].config.spec), instruction_shape(products[1].config.spec));
  expect_right(products, device);
}

}  // namespace
}  // namespace gemmloom::tests
