// Workloads in a line of text.
#pragma once

#include <sstream>
#include <string>

#include "problem/sheet.hpp"
#include "workload/workload.hpp"

namespace gemmloom::tools {

/// "m=2 n=3 k=4 dtype=f16".
inline Fields fields_of(const std::string& line) {
  Fields fields;
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    fields[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return fields;
}

inline Workload workload_of(const std::string& line) { return parse_workload(fields_of(line)); }

inline void record_product(const Problem& problem) {
  record([&] { return gemmloom::fields_of(problem, {}); });
}

}  // namespace gemmloom::tools
