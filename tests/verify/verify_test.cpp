// Verification must pass every right product, and fail every wrong one.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstring>
#include <limits>
#include <random>

#include "cli/describe.hpp"
#include "verify/host_product.hpp"
#include "verify/operation.hpp"

namespace gemmloom::tools {
namespace {

using plain::Format;
using plain::Matrix;
using testing::HasSubstr;

std::string failure_of(const std::string& workload, const HostProduct& product, Pass pass) {
  const Fixture fixture(open_device(), workload_of(workload));
  return verify_pass(fixture, product.on(fixture), pass).failure;
}

void expect_passes(const Workload& workload, Reference reference = Reference::device) {
  const Fixture fixture(open_device(), workload);
  EXPECT_EQ(verify(fixture, HostProduct{}.on(fixture), reference).failure, "");
}

TEST(Verify, PassesRightGroupsAndGatheredRows) {
  for (const char* line : {"m=140 n=9 k=20 routing=3/0/131 bias=1 residual=1 beta=2",
                           "m=20 n=9 k=20 experts=9 routing=skewed gather=7 layout=ccc",
                           "m=20 n=9 k=20 grouping=masked routing=20/0/3 gather=50",
                           "m=5 n=9 k=300 grouping=depth routing=3/0/270 beta=1 dtype=f32",
                           "m=5 n=9 k=8 routing=0/0", "m=5 n=9 k=8 experts=0"}) {
    SCOPED_TRACE(line);
    Workload workload = workload_of(line);
    expect_passes(workload);
    workload.c_is_d = true;
    expect_passes(workload, Reference::cpu);
  }
}

TEST(Verify, FailsAProductThatMisreadsItsGroups) {
  const auto with_sizes = [](const std::string& line, const std::vector<int>& wrong) {
    const auto misroute = [&](std::vector<int>& sizes, auto& /*a_rows*/) { sizes = wrong; };
    return failure_of("m=9 n=8 k=9 routing=3/0/4 " + line, {.misroute = misroute}, Pass::exact);
  };
  EXPECT_THAT(with_sizes("", {2, 1, 4}),
              HasSubstr("of 72 elements are wrong; the first, at row 2"));
  EXPECT_THAT(with_sizes("", {3, 0, 5}), HasSubstr("outside the rows of D's groups"));
  EXPECT_THAT(with_sizes("grouping=masked", {3, 0, 3}), HasSubstr("row 3, column 0 of matrix 2"));
  EXPECT_THAT(with_sizes("grouping=masked", {3, 1, 4}), HasSubstr("outside the rows"));
  EXPECT_THAT(with_sizes("grouping=depth", {3, 0, 5}), HasSubstr("of matrix 2"));
  const auto shift = [](auto& /*sizes*/, std::vector<int>& a_rows) { a_rows[4] ^= 1; };
  EXPECT_THAT(failure_of("m=9 n=8 k=9 gather=4", {.misroute = shift}, Pass::exact),
              HasSubstr("at row 4"));
}

/// A last launch, which runs on the host.
struct Afterwards : Kernel {
  std::function<void()> body;
  void launch(const Launch& /*launch*/) const override { body(); }
};

/// Verifies the library's result, once `tamper` has changed it.
Verdict tampered(const Operation& operation, const std::function<void(const Matrix&)>& tamper) {
  const Stage stage(open_device({}, true), operation);
  Program call = stage.bind(0, "", {});
  const auto afterwards = std::make_shared<Afterwards>();
  afterwards->body = [&] { tamper(matrix_of(stage.result().view(Role::d))); };
  call.add(afterwards, 1, [](const Program::Places& /*places*/) { return 0; });
  return stage.verify(call, Reference::cpu);
}

TEST(Verify, FailsWrongOperations) {
  const auto scale = [](const Matrix& d) {
    for (plain::Index i = 0; i < d.count(); ++i) d.store(i, d.load(i) * 1.03);
  };
  for (const char* line : {"spec=bqd,bkd->kbq sizes=b=2,q=5,k=3,d=8", "sizes=8x8x8,3x16x24",
                           "tokens=20 hidden=24 width=16 experts=4 top_k=2"}) {
    SCOPED_TRACE(line);
    const auto operation = parse_operation(fields_of(line));
    EXPECT_EQ(tampered(*operation, [](const Matrix& /*d*/) {}).failure, "");
    EXPECT_NE(tampered(*operation, scale).failure, "");
    EXPECT_THAT(tampered(*operation, [](const Matrix& d) { d.store(d.count(), 0); }).failure,
                HasSubstr("outside D's elements"));
  }
}

TEST(Verify, SamplesALargeOperationAndStillFindsWhatWasNotWritten) {
  Operation operation = *parse_operation(fields_of("spec=ik,jk->ij sizes=i=64,j=64,k=8"));
  operation.multiply_adds = 1e12;
  const Verdict right = tampered(operation, [](const Matrix& /*d*/) {});
  EXPECT_EQ(right.failure, "");
  EXPECT_EQ(right.sample, 256);
  EXPECT_THAT(tampered(operation, [](const Matrix& d) { d.store(d.count() - 1, 1e4); }).failure,
              HasSubstr("row 63, column 63"));
  EXPECT_THAT(tampered(operation, [](const Matrix& d) { d.store_poison(1); }).failure,
              HasSubstr("not written"));
}

TEST(Elements, RoundToNearestEvenWithinTheRange) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(plain::round_to(Format::bf16, 257), 256);
  EXPECT_EQ(plain::round_to(Format::bf16, 259), 260);
  EXPECT_EQ(plain::round_to(Format::f16, 65519.9), 65504);
  EXPECT_EQ(plain::round_to(Format::f16, -65520), -infinity);
  EXPECT_EQ(plain::round_to(Format::f16, 0x1p-25), 0);
  EXPECT_EQ(plain::round_to(Format::f16, 0x3p-25), 0x1p-23);
  EXPECT_EQ(plain::round_to(Format::f32, 0.1), 0.1F);
  EXPECT_EQ(plain::round_to(Format::f32, 0), 0);
  EXPECT_EQ(plain::from_f16(0x3c00), 1);
  EXPECT_EQ(plain::from_f16(0x8001), -0x1p-24);
  EXPECT_EQ(plain::from_bf16(0xc040), -3);
}

TEST(Elements, EverySixteenBitNumberIsStoredAsItWasLoaded) {
  for (const Format format : {Format::bf16, Format::f16}) {
    for (unsigned bits = 0; bits < 0x10000; ++bits) {
      std::array<unsigned short, 2> memory = {static_cast<unsigned short>(bits), 0};
      const Matrix matrix{memory.data(), format};
      if (std::isnan(matrix.load(0))) continue;
      matrix.store(1, matrix.load(0));
      ASSERT_EQ(memory[1], bits);
    }
  }
}

constexpr std::array activations = {Activation::none, Activation::relu, Activation::gelu,
                                    Activation::gelu_tanh, Activation::silu};

TEST(Elements, ActivationsAgreeWithTheStandardLibrary) {
  for (const Activation activation : activations) {
    const auto expect_agreement = [&](double x) {
      ASSERT_NEAR(plain::activate(static_cast<plain::Curve>(activation), x),
                  activated(activation, x), 1e-14 * std::abs(x))
          << name_of(activation) << " " << x;
    };
    for (int i = -2000; i <= 2000; ++i) expect_agreement(i / 97.0);
    for (const double x : {1e-30, 699.0, 800.0, 1e30}) {
      expect_agreement(x);
      expect_agreement(-x);
    }
  }
}

TEST(Verify, PassesRightProductsAtTheEdgesOfItsTolerances) {
  for (const char* line : {
           "m=8 n=8 k=131072",
           "m=8 n=8 k=131072 out_dtype=f32",
           "m=1 n=1 k=131072 dtype=f16 out_dtype=f32",
           "m=4 n=4 k=131072 dtype=f32",
           "m=4 n=4 k=131072 dtype=f32 precision=tf32",
           "m=4 n=4 k=131072 dtype=f64",
           "m=1 n=1 k=1",
           "m=1 n=1 k=7 batch=20000 out_dtype=f32 alpha=0.3 beta=-0.7",
           "m=1 n=1 k=2 batch=20000 dtype=f32 precision=tf32",
           "m=1 n=1 k=300 batch=500 dtype=f32 a_batch_stride=0 b_batch_stride=0",
           "m=300 n=300 k=3 dtype=f32 precision=tf32",
           "m=40 n=40 k=64 dtype=f16 alpha=8000",  // a third of the outputs overflow
           "m=40 n=40 k=64 dtype=f16 alpha=1e-7",  // subnormal outputs
           "m=40 n=40 k=64 dtype=f64 alpha=0.1 beta=1e20",
           "m=40 n=40 k=64 dtype=f16 alpha=8000 bias=1 activation=gelu residual=1",
           "m=40 n=40 k=64 dtype=f32 alpha=1e-7 activation=silu residual=1",
           "m=40 n=40 k=64 dtype=f64 alpha=0.1 bias=1 activation=relu residual=1",
           "m=5 n=7 k=0 beta=2",
           "m=5 n=7 k=0 bias=1 activation=gelu_tanh",
           "m=0 n=7 k=3 bias=1 residual=1",
           "m=0 n=7 k=3",
           "m=5 n=7 k=3 batch=0",
       }) {
    SCOPED_TRACE(line);
    expect_passes(workload_of(line));
  }
}

TEST(Verify, PassesRightProductsOfAnyLayout) {
  std::mt19937 random(1);
  const auto pick = [&](auto... choices) {
    return std::array{choices...}[random() % sizeof...(choices)];
  };
  for (int trial = 0; trial < 200; ++trial) {
    std::string line;
    for (const char* extent : {"m", "n", "k"})
      line += fmt::format("{}={} ", extent, pick(1, 2, 7, 33));
    for (const char* matrix : {"a", "b", "c", "d", "bias", "residual"}) {
      line += fmt::format("{}_offset={} ", matrix, pick(0, 1, 8));
    }
    line += fmt::format("batch={} layout={} {} {} ", pick(1, 3), pick("rc", "crc", "rrc", "cc"),
                        pick("", "lda=40 ldb=35 ldd=37"), pick("", "broadcast=a", "broadcast=b"));
    line +=
        fmt::format("alpha={} beta={} dtype={}", pick(1.0, -0.5, 0.3), pick(0.0, 1.0, 0.7),
                    pick("bf16", "f16", "f16 out_dtype=f32", "f32", "f32 precision=tf32", "f64"));
    const char* activation =
        line.ends_with("f64") ? "relu" : pick("relu", "gelu", "gelu_tanh", "silu");
    line +=
        fmt::format(" bias={} activation={} residual={} {}", pick(0, 1), pick("none", activation),
                    pick(0, 1), pick("", "bias_column_stride=2 bias_batch_stride=70"));
    SCOPED_TRACE(line);
    Workload workload = workload_of(line);
    workload.c_is_d = pick(false, true);
    workload.residual_is_d = pick(false, true);
    workload.place(workload.offsets);
    expect_passes(workload, pick(Reference::device, Reference::cpu));
  }
}

TEST(Verify, ReportsTheErrorOfRoundingToBf16) {
  const Fixture fixture(open_device(), workload_of("m=130 n=130 k=64"));
  EXPECT_NEAR(verify(fixture, HostProduct{}.on(fixture)).relative_error, 1.66e-3, 0.05e-3);
}

TEST(Verify, BothPassesFailOneDroppedKTileOfADeepProduct) {
  for (const std::string type :
       {"bf16", "f16", "bf16 out_dtype=f32", "f32 precision=tf32", "f64"}) {
    for (const Pass pass : {Pass::exact, Pass::random}) {
      const int tile = type.starts_with("f64") ? 8 : 32;
      EXPECT_NE(failure_of("m=6 n=6 k=131072 dtype=" + type,
                           {.skip_from = 65536, .skip_count = tile}, pass),
                "")
          << type;
    }
  }
}

TEST(Verify, BothPassesFailADroppedOrMistakenPartOfTheEpilogue) {
  for (const Activation asked : activations) {
    for (const char* type : {"bf16", "f32"}) {
      const std::string line = fmt::format(
          "m=40 n=40 k=64 dtype={} bias=1 activation={} residual=1", type, name_of(asked));
      const auto expect_failure = [&](const auto& misread) {
        for (const Pass pass : {Pass::exact, Pass::random}) {
          EXPECT_NE(failure_of(line, {.misread = misread}, pass), "") << line;
        }
      };
      expect_passes(workload_of(line));
      expect_failure([](Problem& problem) { problem.has_bias = false; });
      expect_failure([](Problem& problem) { problem.has_residual = false; });
      for (const Activation other : activations) {
        SCOPED_TRACE(name_of(other));
        if (other != asked) expect_failure([=](Problem& problem) { problem.activation = other; });
      }
    }
  }
}

TEST(Verify, AllowsOnlyASmoothActivationAMillionth) {
  const auto passes = [](const std::string& activation, double error) {
    return failure_of("m=40 n=40 k=64 dtype=f32 bias=1 residual=1 activation=" + activation,
                      {.activation_error = error}, Pass::exact)
        .empty();
  };
  EXPECT_TRUE(passes("gelu", 1e-6));
  EXPECT_FALSE(passes("gelu", 2e-6));
  EXPECT_FALSE(passes("relu", 2e-7));
}

TEST(Verify, GivesEachAddendItsOwnValues) {
  const Fixture fixture(open_device({}, true),
                        workload_of("m=1 n=64 k=1 beta=1 bias=1 residual=1"));
  prepare(fixture, Pass::exact);
  const Operands operands = fixture.operands();
  EXPECT_NE(std::memcmp(operands.c, operands.bias, 128), 0);
  EXPECT_NE(std::memcmp(operands.c, operands.residual, 128), 0);
  EXPECT_NE(std::memcmp(operands.bias, operands.residual, 128), 0);
}

TEST(Verify, NamesOneWrongElement) {
  const HostProduct product{.tamper = [](const Matrix& d) {
    d.store(d.offset(1, 129, 2), d.load(d.offset(1, 129, 2)) * 1.02);
  }};
  for (const Pass pass : {Pass::exact, Pass::random}) {
    EXPECT_THAT(
        failure_of("m=130 n=5 k=9 batch=2 layout=rcc", product, pass),
        HasSubstr("1 of 1300 elements are wrong; the first, at row 129, column 2 of matrix 1"));
  }
}

TEST(Verify, FailsAnElementThatWasNeverWritten) {
  const HostProduct product{.tamper = [](const Matrix& d) { d.store_poison(3); }};
  EXPECT_THAT(failure_of("m=4 n=4 k=4", product, Pass::exact), HasSubstr("nan"));
}

TEST(Verify, FailsAnErrorThatOnlyTheNormShows) {
  EXPECT_THAT(failure_of("m=64 n=64 k=4096 out_dtype=f32", {.distortion = 1 - 2e-5}, Pass::random),
              HasSubstr("norm"));
}

TEST(Verify, FailsTf32WhereExactWasAskedFor) {
  EXPECT_NE(failure_of("m=8 n=8 k=512 dtype=f32", {.force_tf32 = true}, Pass::random), "");
}

TEST(Verify, FailsWritesInGapsAndGuards) {
  for (const int offset : {-1, 5, 3 * 8 + 5}) {
    const HostProduct product{.tamper = [=](const Matrix& d) { d.store(offset, 0); }};
    EXPECT_THAT(failure_of("m=4 n=5 k=3 ldd=8", product, Pass::exact), HasSubstr("outside"));
  }
}

TEST(Verify, FailsAProductThatThrows) {
  const HostProduct product{.tamper = [](const Matrix& /*d*/) { throw Error("out of bounds"); }};
  EXPECT_THAT(failure_of("m=1 n=1 k=1", product, Pass::exact), HasSubstr("out of bounds"));
}

TEST(Fixture, KeepsGapsPoisonedAndCopiesEverySet) {
  const Fixture fixture(open_device(), workload_of("m=2 n=1 k=3 lda=4 a_offset=1 dtype=f32"), 5);
  prepare(fixture, Pass::exact);
  fixture.replicate();
  for (int set = 0; set < fixture.sets(); ++set) {
    const auto* first = static_cast<const float*>(fixture.operands(set).a);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first) % 256, 4);
    std::array<float, 9> around{};
    fixture.device().copy(around.data(), first - 1, sizeof around);
    for (int i = 0; i < 9; ++i) EXPECT_EQ(std::isnan(around.at(i)), i % 4 == 0) << set << " " << i;
  }
}

}  // namespace
}  // namespace gemmloom::tools
