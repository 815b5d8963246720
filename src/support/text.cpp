#include "support/text.hpp"

#include <cctype>
#include <charconv>

namespace gemmloom {

int64_t parse_count(std::string_view text, std::string_view what) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (text.starts_with('-') || end != text.end() || error == std::errc::invalid_argument)
    fail("{} must be a whole number from 0 up, in plain digits, not '{}'", what, text);
  if (error != std::errc{}) fail("{} is too large: {}", what, text);
  return value;
}

double parse_number(std::string_view text, std::string_view what) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end() || !std::isfinite(value))
    fail("{} must be a finite number such as 0.5, not '{}'", what, text);
  return value;
}

void require_one_of(std::string_view text, std::initializer_list<std::string_view> choices,
                    std::string_view what) {
  if (std::ranges::find(choices, text) == choices.end())
    fail("{} must be one of {}, not '{}'", what, fmt::join(choices, ", "), text);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    items.emplace_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

}  // namespace gemmloom
