// The public enums as words, both ways.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "problem/problem.hpp"

namespace gemmloom {
namespace {

/// In the enum's order.
template <class Enum, std::size_t Count>
struct Names {
  std::string_view what;
  std::array<std::string_view, Count> words;

  [[nodiscard]] std::string_view of(Enum value) const {
    const auto index = static_cast<std::size_t>(value);
    if (index >= Count) throw InvalidArgument(fmt::format("unknown {} number {}", what, index));
    return words[index];
  }
  [[nodiscard]] Enum parse(std::string_view word) const {
    const auto* found = std::ranges::find(words, word);
    if (found != words.end()) return static_cast<Enum>(found - words.begin());
    throw InvalidArgument(
        fmt::format("unknown {} '{}': use {}", what, word, fmt::join(words, ", ")));
  }
};

constexpr Names<DType, 14> dtypes{
    "type",
    {"bf16", "f16", "f32", "f64", "fp8_e4m3", "fp8_e5m2", "fp8_e4m3_fnuz", "fp8_e5m2_fnuz", "int8",
     "int4", "fp4_e2m1", "e8m0", "int32", "int64"}};
constexpr Names<Activation, 5> activations{"activation",
                                           {"none", "relu", "gelu", "gelu_tanh", "silu"}};
constexpr Names<Gate, 3> gates{"gate", {"none", "halves", "interleaved"}};
constexpr Names<Grouping, 4> groupings{"grouping", {"none", "rows", "masked", "depth"}};
constexpr Names<ScaleRule, 4> rules{"scale rule", {"ratio", "round_up", "ocp", "given"}};
constexpr Names<Precision, 3> precisions{"precision", {"exact", "tf32", "fast_sums"}};

}  // namespace

std::string_view name_of(DType dtype) { return dtypes.of(dtype); }
DType parse_dtype(std::string_view name) { return dtypes.parse(name); }
std::string_view name_of(Activation activation) { return activations.of(activation); }
Activation parse_activation(std::string_view name) { return activations.parse(name); }
std::string_view name_of(Gate gate) { return gates.of(gate); }
Gate parse_gate(std::string_view name) { return gates.parse(name); }
std::string_view name_of(Grouping grouping) { return groupings.of(grouping); }
Grouping parse_grouping(std::string_view name) { return groupings.parse(name); }
std::string_view name_of(ScaleRule rule) { return rules.of(rule); }
ScaleRule parse_scale_rule(std::string_view name) { return rules.parse(name); }
std::string_view name_of(Precision precision) { return precisions.of(precision); }
Precision parse_precision(std::string_view name) { return precisions.parse(name); }

}  // namespace gemmloom
