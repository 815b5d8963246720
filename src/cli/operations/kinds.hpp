// The kinds of operation. Each throws an Error that names the first bad field.
#pragma once

#include "cli/operation.hpp"

namespace gemmloom::cli {

Operation parse_list(const Fields& fields);
Operation parse_einsum(const Fields& fields);
Operation parse_conv(const Fields& fields);
Operation parse_conv_input_grad(const Fields& fields);
Operation parse_conv_weight_grad(const Fields& fields);
Operation parse_moe(const Fields& fields);

}  // namespace gemmloom::cli
