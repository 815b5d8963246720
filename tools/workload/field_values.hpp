// Reads single fields. Each throws an Error that names the field if it is bad.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "workload/fields.hpp"

namespace gemmloom::tools {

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

}  // namespace gemmloom::tools
