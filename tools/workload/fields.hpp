// A product as users describe it: the same named fields serve as flags and as a sheet's columns.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "workload/workload.hpp"

namespace gemmloom::tools {

struct Field {
  std::string column;
  std::string flag{};  // empty if only sheets have it
  std::string help{};
  bool is_switch = false;        // its flag takes no value
  bool in_every_result = false;  // else results have it only if a row does
  bool of_operations = false;    // no product has it
};

const std::vector<Field>& known_fields();

/// Text by column name. Absent fields take their defaults; m, n and k have none.
using Fields = std::map<std::string, std::string, std::less<>>;

/// Throws an Error that names the first bad field.
Workload parse_workload(const Fields& fields);

}  // namespace gemmloom::tools
