// Quantising, dequantising and preshuffling Python's arrays. _native.pyi describes the arguments.
#pragma once

#include "exchange.hpp"

namespace gemmloom::python {

void quantize_array(nb::handle kind, nb::handle x, nb::handle data, nb::handle coding,
                    std::string_view rule);
void dequantize_array(nb::handle kind, nb::handle data, nb::handle coding, nb::handle values);
nb::object preshuffle_array(nb::handle kind, nb::handle data, nb::handle coding,
                            nb::handle input_dtype, nb::handle input_format, nb::handle gate,
                            nb::handle out);

}  // namespace gemmloom::python
