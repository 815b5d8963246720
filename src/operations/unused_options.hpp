// Refuses the options that an operation has no use for.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom {

[[noreturn]] inline void refuse_option(std::string_view operation, std::string_view name) {
  throw InvalidArgument(fmt::format("{} does not take the option {}", operation, name));
}

/// Throws if an option that changes what is computed is set, and is not among those `taken`.
inline void refuse_options(std::string_view operation, const Options& options,
                           std::initializer_list<std::string_view> taken) {
  const auto any = [](const Scales& scales) {
    return scales.values.rows != 0 || scales.zero_points.rows != 0 || scales.group_index.rows != 0;
  };
  const std::pair<std::string_view, bool> all[] = {
      {"alpha", options.alpha != 1},
      {"beta", options.beta != 0},
      {"c", options.c.rows != 0 && options.beta.value_or(1) != 0},
      {"bias", options.bias.rows != 0},
      {"activation", options.activation != Activation::none},
      {"residual", options.residual.rows != 0},
      {"a_scales", any(options.a_scales)},
      {"b_scales", any(options.b_scales)},
      {"d_scales", options.d_scales.values.rows != 0},
      {"gate", options.gate != Gate::none},
      {"epilogue", !options.epilogue.expression.empty() || !options.epilogue.tensors.empty()},
      {"b_preshuffled", options.b_preshuffled},
      {"groups", options.groups.kind != Grouping::none || options.groups.sizes.rows != 0},
      {"input_format", !options.input_format.empty()},
      {"a_rows", options.a_rows.rows != 0}};
  for (const auto& [name, set] : all) {
    if (set && std::find(taken.begin(), taken.end(), name) == taken.end())
      refuse_option(operation, name);
  }
}

}  // namespace gemmloom
