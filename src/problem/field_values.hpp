// Reads single fields. Each throws an Error that names the field if it is bad.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "problem/fields.hpp"

namespace gemmloom {

/// In lower case.
std::string word(const Fields& fields, std::string_view name, std::string_view otherwise);
/// Our name for a type that frameworks call otherwise, such as float16. Other text is only lowered.
std::string type_name(std::string_view text);
bool names_a_type(std::string_view text);

std::int64_t count(const Fields& fields, std::string_view name, std::int64_t otherwise);
bool is_on(const Fields& fields, std::string_view name, bool otherwise = false);

/// Fills in the strides of matrix `name`, whose leading dimension is the field `leading_name`.
/// `order` is r or c. If `shared`, one matrix serves the batch unless a field says otherwise.
View with_strides(View view, const Fields& fields, std::string_view name, char order,
                  std::string_view leading_name, bool shared);

/// None if the routing has a name.
std::optional<std::vector<std::int64_t>> listed_sizes(const Fields& fields);
Grouping grouping_in(const Fields& fields);
/// The number of groups or, with none, the batch.
std::int64_t batch_in(const Fields& fields);

/// Along a matrix's rows, and along K.
struct Sides {
  std::int64_t rows = 0, k = 0;
};
/// "1x128". A block may have "all", which gives 0.
Sides parse_sides(std::string_view text, std::string_view name, bool is_block);

/// A format, or a type alone. Other fields may override a format's scales.
Format parse_format(std::string_view name);

struct Formats {
  Format a, b, d;
};
Formats parse_formats(const Fields& fields);

/// Sets the scales of `options`, whose views have no data.
void parse_scales(const Fields& fields, const View& a, const View& b, const View& d,
                  Options& options);

}  // namespace gemmloom
