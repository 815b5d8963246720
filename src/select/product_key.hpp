// What a tuning file knows a product by.
#pragma once

#include <map>
#include <string>

#include "problem/problem.hpp"

namespace gemmloom {

/// The traits that decide which kernel is fastest, by name. One at its default is left out, so
/// that a new trait changes no stored key. Pitches are not among them.
using ProductKey = std::map<std::string, std::string>;

ProductKey key_of(const Problem& problem, int max_sms);
/// Drops the defaults that a person spelt out. Throws an Error if no product can have this key.
ProductKey key_from(const ProductKey& written);

/// What one scale covers, as a sheet has it: "1x128" or "allxall".
std::string block_text(const ScaleGrid& grid);

}  // namespace gemmloom
