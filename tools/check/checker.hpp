// Watches emulated launches, and finds what some other order of the lanes would have got wrong.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "backend/emulator/events.hpp"
#include "check/findings.hpp"

namespace gemmloom::check {

using emulator::Statement;

/// The barriers, waits and fences that ran. A barrier's number is how often it released its waves.
using Tally = std::map<Statement, std::int64_t>;

/// `findings` and `tally` must outlive the checker.
std::unique_ptr<emulator::Observer> make_checker(Findings& findings, Tally& tally);

}  // namespace gemmloom::check
