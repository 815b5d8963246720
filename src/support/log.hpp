// GEMMLOOM_LOG=1 prints choices and compiles on stderr.
#pragma once

#include "support/basics.hpp"

namespace gemmloom {

inline bool logging() {
  static const bool enabled = [] {
    const char* value = std::getenv("GEMMLOOM_LOG");
    return value != nullptr && *value != '\0' && std::string_view(value) != "0";
  }();
  return enabled;
}

/// One line, in one write, so that threads do not interleave.
template <class... Args>
void log_line(fmt::format_string<Args...> format, Args&&... args) {
  if (!logging()) return;
  std::fprintf(stderr, "gemmloom: %s\n", fmt::format(format, std::forward<Args>(args)...).c_str());
}

}  // namespace gemmloom
