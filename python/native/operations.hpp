// The operations that are built on products, from Python's arrays to their launches.
#pragma once

#include "exchange.hpp"

namespace gemmloom::python {

/// Adds a function for each Operation of the package, which takes an Arrays and a call whose `out`
/// is made. Python has checked the shapes and types for the user, and the library checks them
/// again for the memory.
void define_operations(nb::module_& module);

}  // namespace gemmloom::python
