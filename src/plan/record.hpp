// GEMMLOOM_RECORD=FILE writes the problems that a program meets as a sheet.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "select/limits.hpp"

namespace gemmloom {

/// The longest sheet that is read, or recorded.
constexpr std::size_t max_sheet_bytes = 4 << 20;

/// Adds a row, unless the file has it. Threads and processes may share the file. Throws if it
/// cannot be written, or holds anything but a recording. The selector must have accepted `config`.
void record(const Problem& problem, std::string_view config, const Limits& limits);

}  // namespace gemmloom
