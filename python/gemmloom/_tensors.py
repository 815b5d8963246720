"""Contractions and convolutions."""

import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

from gemmloom import _native
from gemmloom._api import Activation, Array, Precision
from gemmloom._arrays import Arrays
from gemmloom._calls import Arguments, Result
from gemmloom._epilogue import Epilogue
from gemmloom._formats import check_word
from gemmloom._operations import (
    ACTIVATION,
    FACTORS,
    activation_arguments,
    check_addend,
    check_array,
    check_epilogue_tensors,
    define,
    factors,
    result_dtype,
    run,
)
from gemmloom._quantized import check_dtype
from gemmloom._shapes import check_shape
from gemmloom._subscripts import subscripts

Steps = int | Sequence[int]
_STEPS = ("stride", "padding", "dilation")
_CONVOLUTION = {**dict.fromkeys(_STEPS, "int[]"), "groups": "int"}


def einsum(
    spec: str,
    a: Array,
    b: Array,
    *,
    out: Array | None = None,
    out_dtype: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Array | None = None,
    precision: Precision = "exact",
    config: str | None = None,
    max_sms: int | None = None,
) -> Array:
    """Returns `alpha * numpy.einsum(spec, a, b) + beta * c`, contiguous unless `out` is given.

    The other arguments and the errors are those of `matmul`.
    """
    if not isinstance(spec, str):
        raise TypeError(f"spec must be a string, such as 'ij,jk->ik', not {type(spec).__name__}")
    call = {"a": a, "b": b, "spec": spec, **factors(alpha, beta, c)}
    return run(EINSUM, call, out, out_dtype, (precision, config, False, max_sms))[0]


def _are_numbers(*shapes: Sequence[int]) -> bool:
    """The native module cannot take torch's symbolic sizes."""
    return all(type(size) is int for shape in shapes for size in shape)


def _describe_einsum(_: Arrays, call: Arguments) -> list[Result]:
    spec, a, b = call["spec"], tuple(call["a"].shape), tuple(call["b"].shape)
    if _are_numbers(a, b):
        shape = _native.einsum_shape(spec, a, b)
    else:
        _native.einsum_shape(spec, [1] * len(a), [1] * len(b))
        left, right, result = subscripts(spec, len(a), len(b))
        sizes: dict[str, int] = {}
        for letter, size in zip(left + right, a + b, strict=True):
            if letter not in sizes or sizes[letter] == 1:
                sizes[letter] = size
        shape = [sizes[letter] for letter in result]
    dtype = result_dtype(call, [("a", call["a"]), ("b", call["b"])])
    check_addend(call, "c", dtype, shape)
    return [Result(shape, dtype)]


EINSUM = define(
    "einsum",
    {"a": "factor", "b": "factor", "c": "addend"},
    {"spec": "str", **FACTORS},
    _describe_einsum,
)


def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Steps = 1,
    padding: Steps | Literal["same", "valid"] = 0,
    dilation: Steps = 1,
    groups: int = 1,
    activation: Activation | Epilogue | None = None,
    residual: Array | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    max_sms: int | None = None,
) -> Array:
    """Returns `activation(convolution + bias) + residual`, channels-last if `x` is.

    The other arguments and the errors are those of `matmul`.

    Args:
        x: (batch, channels, 1 to 3 spatial sizes), whatever its order in memory.
        weight: (filters, channels / groups, spatial sizes).
        bias: (filters,).
        stride, padding, dilation: One for each spatial dimension, or one for all. "same" pads
            as PyTorch does, to keep the sizes, and "valid" is no padding.
    """
    check_array(x, "x")
    call = {
        "x": x, "weight": weight, "bias": bias, "residual": residual,
        **_convolution(stride, padding, dilation, groups), **activation_arguments(activation, x),
    }  # fmt: skip
    return run(CONV, call, out, out_dtype, (precision, config, False, max_sms))[0]


def conv_input_grad(
    dy: Array,
    weight: Array,
    input_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Steps | Literal["same", "valid"] = 0,
    dilation: Steps = 1,
    groups: int = 1,
    out: Array | None = None,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    max_sms: int | None = None,
) -> Array:
    """Returns the gradient of `conv`'s x from that of its result, channels-last if `dy` is."""
    call = {
        "dy": dy, "weight": weight, "shape": _shape(input_shape, "input_shape"),
        **_convolution(stride, padding, dilation, groups),
    }  # fmt: skip
    return run(CONV_INPUT_GRAD, call, out, out_dtype, (precision, config, False, max_sms))[0]


def conv_weight_grad(
    dy: Array,
    x: Array,
    weight_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Steps | Literal["same", "valid"] = 0,
    dilation: Steps = 1,
    groups: int = 1,
    out: Array | None = None,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    max_sms: int | None = None,
) -> Array:
    """Returns the gradient of `conv`'s weight from that of its result, channels-last if `x` is."""
    call = {
        "dy": dy, "x": x, "shape": _shape(weight_shape, "weight_shape"),
        **_convolution(stride, padding, dilation, groups),
    }  # fmt: skip
    return run(CONV_WEIGHT_GRAD, call, out, out_dtype, (precision, config, False, max_sms))[0]


def _whole(number: Any, name: str) -> int:
    if not isinstance(number, Integral):
        raise TypeError(f"{name} must be made of whole numbers, not {number!r}")
    whole = operator.index(number)
    if abs(whole) >= 2**63:
        raise ValueError(f"{name} has {whole}, which is out of range")
    return whole


def _shape(shape: Any, name: str) -> list[int]:
    if not isinstance(shape, (tuple, list)):
        raise TypeError(f"{name} must be a tuple of sizes, not {type(shape).__name__}")
    # Those that torch traces must stay symbolic.
    return [
        size if isinstance(size, int) or type(size).__name__ == "SymInt" else _whole(size, name)
        for size in shape
    ]


def _convolution(stride: Any, padding: Any, dilation: Any, groups: Any) -> Arguments:
    call: Arguments = {"groups": _whole(groups, "groups")}
    for name, steps in zip(_STEPS, (stride, padding, dilation), strict=True):
        if name == "padding" and isinstance(steps, str):
            check_word(steps, name, ("same", "valid"))
            call[name] = [] if steps == "same" else [0]  # as the operators' schemas have it
            continue
        listed = steps if isinstance(steps, (tuple, list)) else [steps]
        if not listed:
            raise ValueError(f"{name} has no values: give one, or one for each spatial dimension")
        call[name] = [_whole(step, name) for step in listed]
    return call


def _conv_shape(call: Arguments, x: Sequence[int], weight: Sequence[int]) -> list[int]:
    stride, padding, dilation = (call[name] for name in _STEPS)
    if _are_numbers(x, weight):
        return _native.conv_shape(x, weight, stride, padding, dilation, call["groups"])
    # The kernel checks the rest, once the sizes are known.
    check_shape(weight, "weight", "filters", "channels", *["size"] * (len(x) - 2))
    shape = [x[0], weight[0]]
    if not padding:
        return [*shape, *x[2:]]
    for i, (size, taps) in enumerate(zip(x[2:], weight[2:], strict=True)):
        reach = dilation[i % len(dilation)] * (taps - 1) + 1
        shape.append((size + 2 * padding[i % len(padding)] - reach) // stride[i % len(stride)] + 1)
    return shape


def _is_channels_last(kind: Arrays, array: Any) -> bool:
    strides, shape = kind.strides(array), array.shape
    if strides is None:
        return False
    spatial = [abs(strides[i]) for i in range(2, len(shape)) if shape[i] > 1]
    return bool(spatial and shape[1] > 1 and all(abs(strides[1]) < step for step in spatial))


def _describe_conv(kind: Arrays, call: Arguments) -> list[Result]:
    x, weight, bias = call["x"], call["weight"], call["bias"]
    shape = _conv_shape(call, tuple(x.shape), tuple(weight.shape))
    dtype = result_dtype(call, [("x", x), ("weight", weight)])
    if bias is not None:
        check_dtype(bias, "bias", [dtype], ", as the result is")
        check_shape(bias.shape, "bias", shape[1])
    check_addend(call, "residual", dtype, shape)
    check_epilogue_tensors(call, shape[1:2])
    return [Result(shape, dtype, _is_channels_last(kind, x))]


def _describe_input_grad(kind: Arrays, call: Arguments) -> list[Result]:
    dy, weight = call["dy"], call["weight"]
    check_shape(dy.shape, "dy", *_conv_shape(call, call["shape"], tuple(weight.shape)))
    dtype = result_dtype(call, [("dy", dy), ("weight", weight)])
    return [Result(call["shape"], dtype, _is_channels_last(kind, dy))]


def _describe_weight_grad(kind: Arrays, call: Arguments) -> list[Result]:
    dy, x = call["dy"], call["x"]
    check_shape(dy.shape, "dy", *_conv_shape(call, tuple(x.shape), call["shape"]))
    dtype = result_dtype(call, [("dy", dy), ("x", x)])
    return [Result(call["shape"], dtype, _is_channels_last(kind, x))]


CONV = define(
    "conv",
    {
        "x": "factor", "weight": "factor", "bias": "addend", "residual": "addend",
        "tensors": "tensors",
    },
    {**_CONVOLUTION, **ACTIVATION},
    _describe_conv,
)  # fmt: skip
CONV_INPUT_GRAD = define(
    "conv_input_grad",
    {"dy": "factor", "weight": "factor"},
    {"shape": "SymInt[]", **_CONVOLUTION},
    _describe_input_grad,
)
CONV_WEIGHT_GRAD = define(
    "conv_weight_grad",
    {"dy": "factor", "x": "factor"},
    {"shape": "SymInt[]", **_CONVOLUTION},
    _describe_weight_grad,
)
