// Quantised products as the command line's fields.
#pragma once

#include "problem/fields.hpp"

namespace gemmloom::tests {

inline Fields with(Fields fields, const Fields& more) {
  for (const auto& [name, value] : more) fields[name] = value;
  return fields;
}

const Fields block_fp8{{"dtype", "fp8_e4m3"}, {"a_block", "1x128"}, {"b_block", "128x128"}};
const Fields block_fnuz = with(block_fp8, {{"dtype", "fp8_e4m3_fnuz"}});
const Fields row_fp8{{"dtype", "fp8_e4m3"}, {"a_block", "1xall"}, {"b_block", "1xall"}};
const Fields row_int8 = with(row_fp8, {{"dtype", "int8"}});
const Fields int4_weights{{"b_dtype", "int4"}, {"b_block", "1x128"}};
const Fields mxfp4_weights{{"b_dtype", "mxfp4"}};
const Fields nvfp4_weights{{"b_dtype", "nvfp4"}};
const Fields preshuffled{{"preshuffled", "1"}};
const Fields swiglu{{"gate", "halves"}, {"activation", "silu"}};
/// Epilogues with outputs, as training has them.
inline const Fields kept_gate{{"gate", "halves"},
                              {"expression", "g = gate; u = up; silu(gate) * up * share"},
                              {"tensors", "share:Mx1"},
                              {"epilogue_outputs", "g:MxN:bf16,u:MxN:bf16"}};
inline const Fields gate_gradient{
    {"expression",
     "of_g = acc * share * u * (sigmoid(g) * (1 + g * (1 - sigmoid(g)))); "
     "of_u = acc * share * silu(g); of_share = acc * (silu(g) * u); silu(g) * u * share"},
    {"tensors", "g:MxN:bf16,u:MxN:bf16,share:Mx1"},
    {"epilogue_outputs", "of_g:MxN:bf16,of_u:MxN:bf16,of_share:MxN:bf16"}};

}  // namespace gemmloom::tests
