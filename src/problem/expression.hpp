// Reads a user's expression. None of its text reaches a compiler.
#pragma once

#include "support/basics.hpp"

namespace gemmloom {

constexpr std::size_t max_expression_length = 1024;

/// Throws InvalidArgument unless the text is arithmetic, with one reading, on the names that it
/// has.
void check_expression(const Epilogue& epilogue, bool gated);

/// The body of a function of the floats `sum`, `up` and `elements[]`, which has one for each name.
std::string translate_expression(std::string_view text, const std::vector<std::string>& names,
                                 bool gated);

}  // namespace gemmloom
