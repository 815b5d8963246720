// What the C++ interface does with arguments that are left out.
#include <gmock/gmock.h>

#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

/// 2 x 3 = 6, and a sum so far of 10.
struct Scalars {
  alignas(16) float a = 2;
  alignas(16) float b = 3;
  alignas(16) float d = 10;

  static View of(float& value) { return {&value, DType::f32, 1, 1, 1, 1}; }
};

TEST(Defaults, ACWithNoBetaIsAdded) {
  Scalars x;
  matmul(x.of(x.a), x.of(x.b), x.of(x.d), {.c = x.of(x.d), .emulate = true});
  EXPECT_EQ(x.d, 16);
  const Tensor d{&x.d, DType::f32};
  einsum(",->", {&x.a, DType::f32}, {&x.b, DType::f32}, d, {.emulate = true}, d);
  EXPECT_EQ(x.d, 22);
  EXPECT_THAT(
      [&] {
        einsum(",->", {&x.a, DType::f32}, {&x.b, DType::f32}, d, {.c = x.of(x.d), .emulate = true});
      },
      testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr("does not take the option c")));
}

TEST(Defaults, ARunKeepsThePlansFactors) {
  Scalars x;
  const Plan plan(x.of(x.a), x.of(x.b), x.of(x.d),
                  {.alpha = 2, .beta = 3, .c = x.of(x.d), .emulate = true});
  std::vector<std::byte> workspace(plan.workspace_bytes());
  const auto run = [&](Operands operands) {
    x.d = 10;
    operands.a = &x.a, operands.b = &x.b, operands.d = &x.d;
    plan.run(operands, nullptr, workspace.data());
    return x.d;
  };
  EXPECT_EQ(run({.c = &x.d}), 42);
  EXPECT_EQ(run({}), 12);
  EXPECT_EQ(run({.c = &x.d, .alpha = 1, .beta = 0}), 6);
}

TEST(Defaults, APreshuffledWeightRefusesAnotherUse) {
  constexpr int side = 128;
  std::vector<std::uint16_t> a(side), d(side), codes(side * side);
  ConstView b{codes.data(), DType::int8, side, side, 1, side};
  Options options{.emulate = true, .gate = Gate::halves};
  const Memory copy = open_device({}, true).allocate(preshuffled_bytes(DType::bf16, b, options));
  preshuffle(DType::bf16, b, copy.get(), options);
  b.data = copy.get();
  const auto multiply = [&](DType dtype, Gate gate) {
    matmul({a.data(), dtype, 1, side, side, 1}, b,
           {d.data(), dtype, 1, gate == Gate::none ? side : side / 2, side, 1},
           {.emulate = true, .gate = gate, .b_preshuffled = true});
  };
  multiply(DType::bf16, Gate::halves);
  const auto refused = testing::ThrowsMessage<InvalidArgument>(
      testing::HasSubstr("preshuffled for an A of bf16 and the gate halves"));
  EXPECT_THAT([&] { multiply(DType::bf16, Gate::none); }, refused);
  EXPECT_THAT([&] { multiply(DType::f16, Gate::halves); }, refused);
}

TEST(IntegerSums, AreExactOnEachChipThatHasTheInstruction) {
  for (const char* chip : {"", "a100", "mi300x", "mi355x"}) {
    Device& device = open_device(chip);
    const Fields fields{{"dtype", "int8"}, {"out_dtype", "int32"}};
    expect_right({make_product(with_shape(fields, 70, 136, 1500), {}, device),
                  make_product(with_shape(fields, 3, 33, 77), {}, device)},
                 device);
  }
}

}  // namespace
}  // namespace gemmloom::tests
