// Chooses a configuration: from the tuning file, or else enumerate, filter, score.
#pragma once

#include "select/request.hpp"
#include "select/tuning.hpp"

namespace gemmloom {

/// Every usable configuration that agrees with `request` ("key=value,..."), best first.
/// Throws an Error with the reason if the request is malformed or nothing satisfies it.
std::vector<Candidate> rank_configs(const Problem& problem, const Chip& chip,
                                    std::string_view request = {}, const Limits& limits = {},
                                    const Tuning& tuning = tuning_in_use());

/// The first of those.
Config choose_config(const Problem& problem, const Chip& chip, std::string_view request = {},
                     const Limits& limits = {}, const Tuning& tuning = tuning_in_use());

struct Rejection {
  /// The settings that had been fixed when it was dropped.
  std::string config;
  const char* reason = nullptr;
};

/// What was tried beside those, and cannot run.
std::vector<Rejection> rejected_configs(const Problem& problem, const Chip& chip,
                                        std::string_view request = {}, const Limits& limits = {});

}  // namespace gemmloom
