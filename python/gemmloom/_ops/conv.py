"""Convolutions, and their gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from gemmloom._arrays import kind_of
from gemmloom._epilogue import Epilogue
from gemmloom._ops.op import Activation, Array, Call, Op, Precision, Rules, Shape, Sums

Steps = int | Sequence[int]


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
    if type(activation) is Epilogue:
        activation = activation._beside(x)
    options = stride, padding, dilation, groups, out_dtype, precision, config, max_sms
    return kind_of(x).run(CONV, (x, weight, bias, residual, activation, out, *options))[0]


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
    options = stride, padding, dilation, groups, out_dtype, precision, config, max_sms
    return kind_of(dy).run(CONV_INPUT_GRAD, (dy, weight, out, input_shape, *options))[0]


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
    options = stride, padding, dilation, groups, out_dtype, precision, config, max_sms
    return kind_of(dy).run(CONV_WEIGHT_GRAD, (dy, x, out, weight_shape, *options))[0]


def _shapes(call: Call) -> list[Shape]:
    x, weight = call["x"].shape, call["weight"].shape
    if call["padding"] == "same":
        return [[x[0], weight[0], *x[2:]]]
    shape = [x[0], weight[0]]
    for i, (size, taps) in enumerate(zip(x[2:], weight[2:], strict=True)):
        stride, padding, dilation = (call[name][i % len(call[name])] for name in _OPTIONS[:3])
        shape.append((size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1)
    return [shape]


def _gradient(of: str, sums: Sums, grad: Array, other: Array, *, result: str) -> Array:
    """Of x, the weight and dy, any two give the third. `grad` takes the place of `result`."""
    (third,) = {"x", "weight", "dy"} - {of, result}
    op = {"dy": CONV, "x": CONV_INPUT_GRAD, "weight": CONV_WEIGHT_GRAD}[of]
    order = "dy", "x", "weight"
    shape = sums.shapes[order.index(of) > order.index(third)]
    return sums.run(op, shape=shape, **{result: grad, third: other})


def _rules(first: str, second: str, result: str) -> Rules:
    factors = partial(_gradient, first, result=result), partial(_gradient, second, result=result)
    return Rules(factors, lambda _, sums, bias: sums + bias.view(-1, *[1] * (sums.ndim - 2)))


_OPTIONS = "stride", "padding", "dilation", "groups", "out_dtype", "precision", "config", "max_sms"
CONV = Op(
    "conv",
    {
        "x": "factor", "weight": "factor", "bias": "addend", "residual": "addend",
        "activation": "other", "out": "other",
    },
    _OPTIONS,
    _shapes,
    _rules("x", "weight", "dy"),
)  # fmt: skip
CONV_INPUT_GRAD = Op(
    "conv_input_grad",
    {"dy": "factor", "weight": "factor", "out": "other"},
    ("shape", *_OPTIONS),
    lambda call: [call["shape"]],
    _rules("dy", "weight", "x"),
)
CONV_WEIGHT_GRAD = Op(
    "conv_weight_grad",
    {"dy": "factor", "x": "factor", "out": "other"},
    ("shape", *_OPTIONS),
    lambda call: [call["shape"]],
    _rules("dy", "x", "weight"),
)
