// Reads an einsum's subscripts, and matches them with its tensors.
#include "operations/tensors.hpp"

namespace gemmloom {
namespace {

/// A label is a letter, or this. Once it is expanded, its dimensions count down to 0.
constexpr char ellipsis = '.';
constexpr bool is_letter(char label) {
  return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z');
}
constexpr std::array<std::string_view, 3> term_names = {"a", "b", "the result"};

/// The labels of a, of b and, if they are given, of the result.
std::vector<std::string> read_terms(std::string_view spec) {
  std::vector<std::string> terms(1);
  std::size_t operands = 0;  // known at the arrow
  for (std::size_t at = 0; at < spec.size(); ++at) {
    const char next = spec[at];
    if (is_letter(next)) {
      terms.back() += next;
    } else if (spec.substr(at, 3) == "...") {
      if (terms.back().find(ellipsis) != std::string::npos)
        refuse("einsum: an operand or the result has more than one '...'");
      terms.back() += ellipsis;
      at += 2;
    } else if (next == ',' || spec.substr(at, 2) == "->") {
      if (operands > 0) refuse("einsum: only the result's indices can follow '->'");
      if (next == '-') {
        operands = terms.size();
        ++at;
      }
      terms.emplace_back();
    } else if (next != ' ') {
      const auto byte = static_cast<unsigned char>(next);
      refuse("einsum: {} at position {} is not a letter, ',', '...' or '->'",
             byte > ' ' && byte < 127 ? fmt::format("'{}'", next)
                                      : fmt::format("the byte {:#04x}", byte),
             at);
    }
  }
  if (operands == 0) operands = terms.size();
  if (operands != 2)
    refuse("einsum: it takes two operands, as in \"ik,kj->ij\", but the subscripts name {}",
           operands);
  return terms;
}

void expand_ellipsis(std::string& labels, std::size_t dimensions) {
  const std::size_t at = labels.find(ellipsis);
  if (at == std::string::npos) return;
  labels.erase(at, 1);
  for (std::size_t i = 0; i < dimensions; ++i) labels.insert(at, 1, static_cast<char>(i));
}

std::string name_of_label(char label) {
  return is_letter(label) ? fmt::format("index '{}'", label) : "a dimension of '...'";
}

/// A label for each dimension of a, b and the result, and each label's size.
class Subscripts {
 public:
  Subscripts(std::string_view spec, const TensorSizes& a, const TensorSizes& b)
      : terms_(read_terms(spec)) {
    extents_.fill(1);
    const std::size_t in_a = match(0, a);
    const std::size_t unnamed = std::max(in_a, match(1, b));
    const std::string inputs = terms_[0] + terms_[1];
    if (terms_.size() == 2) {
      std::string& result = terms_.emplace_back(1, ellipsis);
      for (const char label : inputs) {
        if (is_letter(label) && std::ranges::count(inputs, label) == 1) result += label;
      }
      std::sort(result.begin() + 1, result.end());
    }
    expand_ellipsis(terms_[2], unnamed);
    for (const char label : terms_[2]) {
      if (inputs.find(label) == std::string::npos)
        refuse("einsum: the result's {} is in neither operand", name_of_label(label));
      if (std::ranges::count(terms_[2], label) > 1)
        refuse("einsum: the result has {} more than once", name_of_label(label));
      shape_.push_back(extent(label));
    }
    check_sizes(shape_, term_names[2]);
  }

  [[nodiscard]] const std::string& labels(std::size_t term) const { return terms_[term]; }
  [[nodiscard]] int64_t extent(char label) const { return extents_.at(label); }
  [[nodiscard]] const TensorSizes& shape() const { return shape_; }

 private:
  /// Gives the number of dimensions that the operand's ellipsis stands for.
  std::size_t match(std::size_t operand, const TensorSizes& shape) {
    const std::string_view name = term_names.at(operand);
    check_sizes(shape, name);
    std::string& labels = terms_[operand];
    const auto letters = static_cast<std::size_t>(std::ranges::count_if(labels, is_letter));
    if (letters > shape.size() || (letters < shape.size() && letters == labels.size()))
      refuse("einsum: the subscripts give {} {} indices, but its shape is {}", name, letters,
             shape_text(shape));
    expand_ellipsis(labels, shape.size() - letters);
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const char label = labels[i];
      if (const int64_t first = shape[labels.find(label)]; first != shape[i])
        refuse("einsum: {} repeats {} with the sizes {} and {}: a diagonal needs one size", name,
               name_of_label(label), first, shape[i]);
      if (shape[i] == 1) continue;
      if (extent(label) != 1 && extent(label) != shape[i])
        refuse("einsum: {} is {} in a and {} in b: the sizes must be equal, or one of them 1",
               name_of_label(label), extent(label), shape[i]);
      extents_.at(label) = shape[i];
    }
    return shape.size() - letters;
  }

  std::vector<std::string> terms_;
  std::array<int64_t, 128> extents_{};
  TensorSizes shape_;
};

}  // namespace

TensorSizes einsum_shape(std::string_view spec, const TensorSizes& a, const TensorSizes& b) {
  return Subscripts(spec, a, b).shape();
}

void add_einsum(Program& program, std::string_view spec, const ConstTensor& a, const ConstTensor& b,
                const Tensor& d, const Options& given, const ConstTensor& c) {
  refuse_tensor_options("einsum", given, {"alpha", "beta"});
  Options options = given;
  options.beta = given.beta.value_or(c.data != nullptr ? 1 : 0);
  const Subscripts subscripts(spec, a.shape, b.shape);
  TensorArguments arguments(program, {a, "a"}, {b, "b"}, {d, "the result"}, subscripts.shape());
  const ConstTensor addend =
      options.beta != 0 ? arguments.addend({c, "c, which beta asks for,"}) : ConstTensor{};

  Contraction contraction{.indices = {}, .input = a.dtype, .output = d.dtype};
  std::string seen;
  const std::array<const ConstTensor*, Contraction::terms> tensors = {
      &arguments.left, &arguments.right, &arguments.result, &addend};
  for (std::size_t term = 0; term < tensors.size(); ++term) {
    const ConstTensor& tensor = *tensors[term];
    contraction.data[term] = tensor.data;
    for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
      if (tensor.shape[i] == 1) continue;
      const char label = subscripts.labels(std::min<std::size_t>(term, Contraction::d))[i];
      if (seen.find(label) == std::string::npos) {
        seen += label;
        contraction.indices.push_back({subscripts.extent(label)});
      }
      Contraction::Index& index = contraction.indices[seen.find(label)];
      index.in[term] = true;
      index.strides[term] += tensor.strides[i];  // a repeated label walks the diagonal
    }
  }
  add_contraction(program, std::move(contraction), options);
}

}  // namespace gemmloom
