// Strict reading of the numbers and words that users type. Errors name `what` was being read.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace gemmloom::cli {

/// A whole number from 0 up, in decimal.
std::int64_t parse_count(std::string_view text, std::string_view what);
/// A finite number.
double parse_number(std::string_view text, std::string_view what);
void require_one_of(std::string_view text, std::initializer_list<std::string_view> choices,
                    std::string_view what);

std::string lower_case(std::string_view text);

}  // namespace gemmloom::cli
