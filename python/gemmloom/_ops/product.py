"""`matmul` and `linear`."""

from typing import Any

from gemmloom._arrays import kind_of
from gemmloom._epilogue import Epilogue
from gemmloom._ops.conversions import coded_shapes, quantized_result, result_block
from gemmloom._ops.op import (
    LIMITS,
    Activation,
    Array,
    Call,
    Gate,
    Op,
    Precision,
    Products,
    Rules,
    Shape,
    Sums,
)
from gemmloom._ops.training import as_weight, both_ways
from gemmloom._quantized import Quantized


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
        c, bias, residual: Have the result's type, and broadcast to its shape. A bias of one
            row may also be float32.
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
    if type(activation) is Epilogue:
        activation = activation._beside(a)
    arguments = (
        a, b, c, bias, residual, activation, out, out_dtype, alpha, beta, False, None, None, None,
        None, precision, config, batch_invariant, max_sms,
    )  # fmt: skip
    return kind_of(a).run(PRODUCT, arguments)[0]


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
        input_format: Quantises `x` first, in blocks of one row that are as wide as the weight's
            or, as FP8 for a 4-bit weight, in whole rows. With FP8, a weight of floats is quantised
            too, in blocks of (128, 128), and the gradients' products are also FP8.
        out_format: Returns a `Quantized` in this FP8 format or "mxfp8", with blocks of that shape.
            The bias and the residual are then bfloat16.
    """
    if type(activation) is Epilogue:
        activation = activation._beside(x)
    arguments = (
        x, weight, None, bias, residual, activation, out, out_dtype, 1.0, None, True, gate,
        input_format, out_format, None, precision, config, batch_invariant, max_sms,
    )  # fmt: skip
    results = kind_of(x).run(PRODUCT, arguments)
    return results[0] if out_format is None else quantized_result(results, out_format, weight)


def finished_shapes(call: Call, sums: Shape, weight: Array) -> list[Shape]:
    shape = sums if call["gate"] is None else [*sums[:-1], sums[-1] // 2]
    if call["out_format"] is None:
        outputs = (call["outputs"] or "").split()
        return [shape, *[[*shape[:-1], shape[-1] * len(each.split("|"))] for each in outputs]]
    return coded_shapes(shape, call["out_format"], result_block(call["out_format"], weight))


def _shapes(call: Call) -> list[Shape]:
    a, b = call["a"].shape, call["b"].shape
    columns = b[:-1] if call["linear"] or len(b) == 1 else b[-1:]
    batch, shorter = (list(a[:-2]), b[:-2]) if len(a) >= len(b) else (list(b[:-2]), a[:-2])
    for i in range(1, len(shorter) + 1):
        if batch[-i] == 1:
            batch[-i] = shorter[-i]
    return finished_shapes(call, [*batch, *a[-2:-1], *columns], call["b"])


def _as_matrix(sums: Sums, grad: Array) -> Array:
    """With the dimensions that a vector on either side has taken away."""
    grad = grad.unsqueeze(-1) if len(sums.shapes[1]) == 1 else grad
    return grad.unsqueeze(-2) if len(sums.shapes[0]) == 1 else grad


def _of_a(sums: Sums, grad: Array, b: Array) -> Array:
    transposed = b if sums.call["linear"] else b.unsqueeze(0) if b.ndim == 1 else b.mT
    return sums.run(PRODUCT, a=_as_matrix(sums, grad), b=transposed).sum_to_size(sums.shapes[0])


def through_weight(products: Products, rows: Array, weight: Array, **options: Any) -> list[Array]:
    """`linear`, for one of `both_ways` and a weight of floats."""
    factors = {"a": rows, "b": as_weight(products, weight)}
    return products.run_all(PRODUCT, **factors, linear=True, out_dtype=weight.dtype, **options)


def weight_gradient(products: Products, grad: Array, x: Array, dtype: Any) -> Array:
    return products.run(PRODUCT, a=grad.mT, b=x, out_dtype=dtype)


def _quantized_gradients(sums: Sums, grad: Array, x: Array, weight: Array) -> tuple[Array, Array]:
    grad = _as_matrix(sums, grad).flatten(0, -2)
    rows, of_x, of_weight = both_ways(sums, grad, weight is not None, x is not None), None, None
    if weight is not None:
        transposed = weight[:, None] if weight.ndim == 1 else weight.mT
        of_x = through_weight(sums, rows.along, transposed.to(grad.dtype))[0].view(sums.shapes[0])
    if x is not None:
        tokens = both_ways(sums, x.reshape(grad.shape[0], x.shape[-1]), along=False).down
        of_weight = weight_gradient(sums, rows.down, tokens, x.dtype).view(sums.shapes[1])
    return of_x, of_weight


def _of_b(sums: Sums, grad: Array, a: Array) -> Array:
    grad, a, shape = _as_matrix(sums, grad), a.unsqueeze(0) if a.ndim == 1 else a, sums.shapes[1]
    if len(shape) <= 2:  # one product over all rows, with no sum to round twice
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
    if sums.call["linear"] or len(shape) == 1:
        transposed = weight_gradient(sums, grad, a, None)
        return transposed if sums.call["linear"] else transposed.squeeze(0)
    if sums.by_columns:  # in b's own layout, or autograd would copy it
        return sums.run(PRODUCT, a=grad.mT, b=a).mT.sum_to_size(shape)
    return sums.run(PRODUCT, a=a.mT, b=grad).sum_to_size(shape)


# With `linear`, b is a weight of N x K. `outputs` lists an Epilogue's: see Call::epilogue_outputs.
PRODUCT = Op(
    "product",
    {
        "a": "factor", "b": "factor", "c": "addend", "bias": "addend", "residual": "addend",
        "activation": "other", "out": "other",
    },
    ("out_dtype", "alpha", "beta", "linear", "gate", "input_format", "out_format", "outputs",
     *LIMITS),
    _shapes,
    Rules((_of_a, _of_b), quantized=_quantized_gradients),
)  # fmt: skip
