// An einsum's fields, tensors, call and reference.
#include <cctype>

#include "verify/operations/given.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

/// An einsum of contiguous tensors.
struct Einsum {
  std::string spec;
  std::array<std::string, 3> labels;  // of a, b and the result
  std::string summed;
  std::map<char, int64_t> extents;

  explicit Einsum(const Given& given) : spec(given.text("spec")) {
    if (spec.find('.') != std::string::npos) fail("spec must name every index: not '...'");
    std::string sizes = given.text("sizes");
    for (const char* spaced : {" =", "= "}) {
      while (sizes.find(spaced) != std::string::npos) sizes.replace(sizes.find(spaced), 2, 1, '=');
    }
    for (const std::string& item : items_of(sizes)) {
      if (item.size() < 2 || item[1] != '=' || spec.find(item[0]) == std::string::npos ||
          !extents.emplace(item[0], Given::size_of(item.substr(2), "a size")).second)
        fail("sizes must give each index of the spec once, as in 'b=8 q=64', and not '{}'", item);
    }
    const std::size_t arrow = spec.find("->");
    for (std::size_t at = 0; at < spec.size(); ++at) {
      if (std::isalpha(static_cast<unsigned char>(spec[at])) == 0) continue;
      if (!extents.contains(spec[at])) fail("sizes has no {}", spec[at]);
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

}  // namespace

Operation parse_einsum(const Fields& fields) {
  const std::string shared = "out_dtype alpha beta";
  const Given given(fields, "spec sizes " + shared);
  const Einsum einsum(given);
  const TensorSizes shape = einsum.shape_of(einsum.labels[2]);
  const TensorSizes depth = einsum.shape_of(einsum.summed);
  double terms = 1;
  for (const int64_t extent : depth) terms *= static_cast<double>(extent);
  if (terms > max_extent) fail("a sum can have at most {} terms", max_extent);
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
  operation.bind = [=](Program& program, const Stage& stage, int set, Options options) {
    options.alpha = result.alpha;
    options.beta = result.beta;
    add_einsum(program, einsum.spec, einsum.tensor(stage.array(0, set), 0),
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

}  // namespace gemmloom::tools
