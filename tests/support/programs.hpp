// The program of one operation.
#pragma once

#include "operations/operations.hpp"

namespace gemmloom::tests {

/// `add` is one of operations.hpp. Its helper kernels keep to the `max_sms` of any Options.
template <class Add, class... Arguments>
Program program_of(Add add, Device& device, const Arguments&... arguments) {
  int max_sms = 0;
  [[maybe_unused]] const auto note = [&](const auto& argument) {
    if constexpr (requires { argument.max_sms; }) max_sms = argument.max_sms;
  };
  (note(arguments), ...);
  Program program(device, max_sms);
  add(program, arguments...);
  return program;
}

}  // namespace gemmloom::tests
