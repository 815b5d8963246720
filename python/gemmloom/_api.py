"""The products that users call."""

from typing import Any, Literal

from gemmloom._arrays import kind_of
from gemmloom._conversions import Gate
from gemmloom._epilogue import Epilogue
from gemmloom._fused import fused
from gemmloom._quantized import Quantized

Array = Any
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Precision = Literal["exact", "tf32", "fast_sums"]


def matmul(
    a: Array | Quantized,
    b: Array | Quantized,
    *,
    out: Array | None = None,
    out_dtype: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Array | None = None,
    bias: Array | None = None,
    activation: Activation | Epilogue | None = None,
    residual: Array | None = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Array:
    """Returns `activation(alpha * (a @ b) + beta * c + bias) + residual`, rounded once.

    Shapes follow torch.matmul. The work is queued on the current stream of the arrays' GPU. Host
    arrays run on the emulator.

    Args:
        a, b: Arrays of one type: bfloat16, float16, float32 or float64. Either or both may be a
            `Quantized`. Two arrays of int8 give their exact sums, as int32.
        out: Where to put the result. It may be `c` or `residual`, and may overlap nothing else.
        out_dtype: The result's type. 16-bit inputs can give bfloat16, float16 or float32.
        alpha, beta: The factors. By default `beta` is 1 if there is a `c`. With 0, `c` is not read.
        c, bias, residual: Have the result's type, and broadcast to its shape.
        activation: "relu", "gelu", "gelu_tanh", "silu" or an `Epilogue`.
        precision: "tf32" lets float32 inputs be rounded to 10 bits of mantissa, which is faster.
            "fast_sums" lets FP8 products be summed in about 14 bits.
        config: Any part of a kernel's configuration, such as "tile=128x256x64,split_k=2".
        batch_invariant: Gives a row the same bits whatever other rows come with it.
        max_sms: The most SMs to occupy.

    Raises:
        TypeError: An argument is of the wrong kind, or an array has the wrong element type.
        ValueError: Shapes, devices or options do not fit, or `out` cannot be written.
        RuntimeError: The driver or the compiler is missing, or fails.
    """
    if beta is None:
        beta = 0.0 if c is None else 1.0
    if bias is activation is residual is None and type(a) is not Quantized is not type(b):
        return kind_of(a).product(
            a, b, c, out, out_dtype, alpha, beta, False, precision, config, batch_invariant, max_sms
        )
    options = precision, config, batch_invariant, max_sms
    return fused(a, b, c, out, out_dtype, alpha, beta, False, options, bias, residual, activation)


def linear(
    x: Array | Quantized,
    weight: Array | Quantized,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    out_dtype: Any = None,
    activation: Activation | Epilogue | None = None,
    residual: Array | None = None,
    gate: Gate | None = None,
    input_format: str | None = None,
    out_format: str | None = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Array:
    """Returns `activation(x @ weight.T + bias) + residual`, for (..., K) and (N, K).

    The other arguments and the errors are those of `matmul`.

    Args:
        gate: The weight and the bias hold a gate and an up projection, as "halves" or "interleaved"
            with the gate first. The result is `activation(gate) * up + residual`, of N / 2 columns.
        input_format: Quantises `x` first, in blocks of one row that are as wide as the weight's.
        out_format: Returns a `Quantized` in this FP8 format or "mxfp8", with blocks of that shape.
            The bias and the residual are then bfloat16.
    """
    if activation is residual is gate is input_format is out_format is None and type(
        x
    ) is not Quantized is not type(weight):
        return kind_of(x).product(
            x, weight, bias, out, out_dtype, 1.0, 0.0, True,
            precision, config, batch_invariant, max_sms,
        )  # fmt: skip
    options = precision, config, batch_invariant, max_sms
    return fused(
        x, weight, None, out, out_dtype, 1.0, 0.0, True, options, bias, residual, activation, gate,
        input_format, out_format,
    )  # fmt: skip
