// Strict reading of the numbers and words that users type. Errors name `what` was being read.
#pragma once

#include <initializer_list>

#include "support/basics.hpp"

namespace gemmloom {

/// A whole number from 0 up, in decimal.
int64_t parse_count(std::string_view text, std::string_view what);
/// A finite number.
double parse_number(std::string_view text, std::string_view what);
void require_one_of(std::string_view text, std::initializer_list<std::string_view> choices,
                    std::string_view what);

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
/// The items between separators: always at least one.
std::vector<std::string> split_list(std::string_view text, char separator = ',');

/// Calls `body`, and puts any `place` before the message of any Error.
template <class Body>
void at_place(const std::string& place, Body body) {
  try {
    body();
  } catch (const Error& error) {
    if (place.empty()) throw;
    throw Error(place + ": " + error.what());
  }
}

}  // namespace gemmloom
