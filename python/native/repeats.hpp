// Recent calls, so that one which repeats in every address, stride and option goes straight to its
// launches. A model's steps do, as frameworks' allocators hand out the same memory again.
#pragma once

#include "call.hpp"

namespace gemmloom::python {

/// Returns the list of results. If `admits` is not None, it is shown the call's arrays first, and
/// None is returned unless it says yes.
nb::object run(const Operation& operation, nb::handle kind, const nb::tuple& arguments,
               nb::handle admits);

}  // namespace gemmloom::python
