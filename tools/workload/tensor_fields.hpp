// The fields that give a user's expression and its tensors.
#pragma once

#include "workload/fields.hpp"

namespace gemmloom::tools {

/// Its views have no data.
Epilogue parse_epilogue(const Fields& fields, const View& d);

}  // namespace gemmloom::tools
