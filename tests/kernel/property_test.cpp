// Seeded draws of shapes, layouts, strides, offsets, types and configurations.
#include <random>

#include "select/pipelines.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

class Draw {
 public:
  Draw(unsigned seed, const Chip& chip) : random_(seed), chip_(chip) {}

  Product product() {
    for (;;) {
      const Fields fields = this->fields();
      const std::string request = this->request();
      const Workload workload = tools::parse_workload(fields);
      std::vector<Candidate> candidates;
      try {
        candidates = rank_configs(workload.problem, chip_, request);
      } catch (const Error&) {
        continue;  // a refusal before launch is a right answer too
      }
      Product product = make_product(fields, candidates[below(candidates.size())].config);
      scatter(product);
      return product;
    }
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <class T>
  T any(std::initializer_list<T> choices) {
    return *(choices.begin() + below(choices.size()));
  }

  std::int64_t extent(bool tidy) {
    if (one_in(30)) return 0;
    if (tidy) return any({8, 16, 56, 64, 72, 120, 136, 200, 264, 392});
    return any({1, 1, 2, 3, 7, 13, 31, 63, 64, 65, 97, 127, 129, 191, 255, 257, 331});
  }

  Fields fields() {
    const bool tidy = one_in(2);  // else TMA stores would hardly ever be drawn
    const std::int64_t m = extent(tidy);
    const std::int64_t n = extent(tidy);
    const std::int64_t k = extent(tidy) + (one_in(3) ? 512 : 0);
    const std::string layout = {any({'r', 'c'}), any({'r', 'c'}), any({'r', 'c'})};
    Fields fields = with_shape({{"layout", layout}}, m, n, k);
    fields["dtype"] = any({"bf16", "bf16", "bf16", "f16", "f16", "f32", "f32", "f64"});
    if (fields["dtype"] == "f32") {
      fields["precision"] = any({"exact", "tf32", "tf32"});
    } else if (fields["dtype"] != "f64") {
      fields["out_dtype"] = any({"bf16", "f16", "f32"});
    }
    const auto lead = [&](const char* name, std::int64_t line) {
      const std::int64_t aligned = 8 - line % 8;
      fields[name] = std::to_string(
          line + (tidy ? any({0, 0, 8}) : any<std::int64_t>({0, 3, aligned, aligned})));
    };
    lead("lda", layout[0] == 'r' ? k : m);
    lead("ldb", layout[1] == 'r' ? n : k);
    lead("ldd", layout[2] == 'r' ? n : m);
    if (one_in(4)) {
      fields["batch"] = any({"2", "3"});
      if (one_in(2)) fields["broadcast"] = any({"a", "b"});
    }
    fields["alpha"] = any({"1", "1", "-2", "0.5"});
    fields["beta"] = any({"0", "0", "0", "1", "-0.5"});
    if (one_in(3)) {
      fields["bias"] = any({"0", "1", "1"});
      fields["residual"] = any({"0", "1"});
      fields["activation"] =
          fields["dtype"] == "f64" ? "relu" : any({"none", "relu", "gelu", "gelu_tanh", "silu"});
    }
    return fields;
  }

  std::string request() {
    const std::string_view pipeline = pipelines[one_in(2) ? 0 : below(std::size(pipelines))].name;
    std::string request = fmt::format("pipeline={}", pipeline);
    const auto maybe = [&](std::size_t odds, std::initializer_list<const char*> settings) {
      if (one_in(odds)) request += fmt::format(",{}", any(settings));
    };
    maybe(2,
          {"split_k=2", "split_k=3,reduction=workspace", "split_k=7", "stream_k=1", "stream_k=2"});
    maybe(2, {"sms=2", "sms=5", "sms=8"});
    maybe(3, {"store=direct", "store=staged", "store=tma"});
    maybe(3, {"band=1", "band=2", "band=3"});
    if (pipeline == "specialized") {
      maybe(3, {"cluster=2x1", "cluster=1x2", "cluster=2x2", "cluster=4x1"});
      maybe(3, {"stages=2", "stages=3"});
    }
    if (pipeline == "direct_b") maybe(2, {"preshuffle=1"});
    if (pipeline == "async") maybe(3, {"scheduler=interwave"});
    return request;
  }

  /// What flags cannot say: pointer offsets, C in place, and strides with no contiguous side.
  void scatter(Product& product) {
    Workload& workload = product.workload;
    const bool d_is_free = !product.config.spec.d_vectors;
    const auto offset = [&](bool free) { return free && one_in(4) ? any({1, 3}) : any({0, 8}); };
    const auto spread = [&](Layout& layout) {
      if (!one_in(8)) return;
      layout = {layout.row_stride * 2, layout.column_stride * 2, layout.batch_stride * 2};
      product.story += " spread";
    };
    spread(workload.problem.a);
    spread(workload.problem.b);
    if (d_is_free) spread(workload.problem.d);
    Offsets offsets{offset(true), offset(true), offset(true), offset(d_is_free)};
    workload.c_is_d = workload.problem.reads_c && one_in(2);
    if (workload.c_is_d) {
      workload.problem.c = workload.problem.d;
      offsets.c = offsets.d;
    }
    workload.place(offsets);
    product.story += fmt::format(" offsets={},{},{},{} c_is_d={}", offsets.a, offsets.b, offsets.c,
                                 offsets.d, workload.c_is_d);
  }

  std::mt19937 random_;
  const Chip& chip_;
};

void check_draws(unsigned first_seed, unsigned count, Device& device = open_device()) {
  std::vector<Product> products;
  for (unsigned seed = first_seed; seed < first_seed + count; ++seed) {
    products.push_back(Draw(seed, device.chip()).product());
    products.back().story += fmt::format(" seed={} on {}", seed, device.name());
  }
  expect_right(products, device);
}

TEST(Property, DrawnProductsAreRight) { check_draws(0, 60); }
TEST(WideProperty, DrawnProductsAreRight) { check_draws(1000, 400); }

void check_amd_draws(unsigned first_seed, unsigned count) {
  for (const char* chip : amd_chips) {
    check_draws(first_seed, count, open_device(chip));
    first_seed += count;
  }
}

TEST(Property, DrawnProductsAreRightOnAmd) { check_amd_draws(2000, 4); }
TEST(WideProperty, DrawnProductsAreRightOnAmd) { check_amd_draws(3000, 30); }

}  // namespace
}  // namespace gemmloom::tests
