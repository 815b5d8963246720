"""Products in groups, and the layer of experts that is made of them."""

from collections.abc import Iterable, Sequence
from typing import Any

from gemmloom._api import Activation, Array, Precision
from gemmloom._arrays import Arrays, kind_of
from gemmloom._calls import Arguments, Call, Result, shape_of
from gemmloom._conversions import FLOATS, GATES, Gate, check_along_k
from gemmloom._epilogue import Epilogue
from gemmloom._formats import check_word
from gemmloom._fused import FP8_FORMATS, check_shuffled_for, fused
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
from gemmloom._quantized import Quantized, check_dtype
from gemmloom._shapes import check_shape, text_of

INDICES = ("int32", "int64")


def grouped_linear(
    x: Array | Quantized,
    weights: Array | Quantized,
    bias: Array | None = None,
    *,
    offsets: Array | None = None,
    counts: Array | None = None,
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
    """`linear` for each expert's rows of `x`, in one launch. The host never reads their sizes.

    Rows in no group are zeros in a new result, and `out` keeps what it had there. The other
    arguments and the errors are those of `linear`.

    Args:
        weights: (experts, N, K).
        bias: (experts, N), or (N,) for all.
        offsets: For `x` of (rows, K), where each expert's rows end: int32 or int64. Each is
            clamped between the end before it and the number of rows.
        counts: Instead, for `x` of (experts, capacity, K), how many rows each expert has.
    """
    if (offsets is None) == (counts is None):
        raise ValueError("give offsets or counts, but not both")
    sizes = {
        "offsets": None if offsets is None else _int32(offsets, "offsets"),
        "counts": None if counts is None else _int32(counts, "counts"),
    }
    for name, factor in (("x", x), ("weights", weights)):
        if type(factor) is not Quantized:
            check_array(factor, name)
    _check_rows(x.shape, counts)
    options = precision, config, batch_invariant, max_sms

    def in_groups(_: Arrays, call: Call) -> Any:
        arguments = {
            "x": call.a, "x_coding": call.a_coding, "weights": call.b,
            "weights_coding": call.b_coding, "bias": bias, "residual": residual, **sizes,
            "tensors": list(call.tensors), "out_coding": call.d_coding, "gate": gate,
            "activation": call.activation, "expression": call.expression, "names": call.names,
            "rule": call.rule,
        }  # fmt: skip
        results = run(GROUPED_LINEAR, arguments, out, call.out_dtype, options)
        return results[0] if out_format is None else results

    return fused(
        x, weights, None, out, out_dtype, 1.0, 0.0, True, options, bias, residual, activation, gate,
        input_format, out_format, in_groups,
    )  # fmt: skip


def _int32(sizes: Any, name: str) -> Any:
    if check_dtype(sizes, name, INDICES) == "int32":
        return sizes
    kind = kind_of(sizes)
    return kind.cast(kind.clamped(sizes, 0, 2**31 - 1), "int32")


def _check_rows(shape: Sequence[int], counts: Any) -> None:
    if counts is None:
        check_shape(shape, "with offsets, x", "rows", "K")
    else:
        check_shape(shape, "with counts, x", "experts", "capacity", "K")


def _floats(call: Arguments, *names: str) -> list[tuple[str, Any]]:
    return [(name, call[name]) for name in names if call.get(f"{name}_coding") is None]


def _gated_width(shape: Sequence[int], name: str, gate: str | None) -> int:
    if gate is None:
        return shape[1]
    if shape[1] % 2 != 0:
        raise ValueError(f"{name} has shape {text_of(shape)}, but a gate needs an even N")
    return shape[1] // 2


def _describe_linear(_: Arrays, call: Arguments) -> list[Result]:
    x, weights = (shape_of(call[name], call[f"{name}_coding"]) for name in ("x", "weights"))
    masked = call["counts"] is not None
    _check_rows(x, call["counts"])
    check_shape(weights, "weights", x[0] if masked else "experts", "N", x[-1])
    sizes = "counts" if masked else "offsets"
    check_shape(call[sizes].shape, sizes, weights[0])
    shape = (*x[:-1], _gated_width(weights, "weights", call["gate"]))
    dtype = result_dtype(call, _floats(call, "x", "weights"))
    _check_bias(call, "bias", dtype, weights)
    check_addend(call, "residual", dtype, shape)
    check_epilogue_tensors(call, shape)
    return [Result(shape, dtype)]


def _check_bias(call: Arguments, name: str, dtype: str, weights: Sequence[int]) -> None:
    if call[name] is not None:
        check_dtype(call[name], name, [dtype])
        shape = call[name].shape
        check_shape(shape, name, *weights[1 if len(shape) == 1 else 0 : 2])


GROUPED_LINEAR = define(
    "grouped_linear",
    {
        "x": "factor", "x_coding": "coding", "weights": "factor", "weights_coding": "coding",
        "bias": "addend", "residual": "addend", "offsets": "tensor", "counts": "tensor",
        "tensors": "tensors", "out_coding": "coding",
    },
    {**ACTIVATION, "gate": "str?", "rule": "str"},
    _describe_linear,
)  # fmt: skip


def grouped_weight_grad(
    dy: Array | Quantized,
    x: Array | Quantized,
    offsets: Array,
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
    """Returns `alpha * dy[rows].T @ x[rows] + beta * c` for each expert's rows: (experts, N, K).

    An expert with no rows has sums of zero. The other arguments are those of `matmul`.

    Args:
        dy, x: (rows, N) and (rows, K). A `Quantized` is dequantised first.
        offsets: As for `grouped_linear`.
    """
    call = {
        "dy": _values(dy, x), "x": _values(x, dy), "offsets": _int32(offsets, "offsets"),
        **factors(alpha, beta, c),
    }  # fmt: skip
    return run(GROUPED_WEIGHT_GRAD, call, out, out_dtype, (precision, config, False, max_sms))[0]


def _values(factor: Any, other: Any) -> Any:
    if type(factor) is not Quantized:
        return factor
    if type(other) is Quantized:
        return factor.dequantize(kind_of(factor._data).quantized_result)
    return factor.dequantize(check_dtype(other, "the factor that meets a Quantized", FLOATS))


def _describe_weight_grad(_: Arrays, call: Arguments) -> list[Result]:
    dy, x, offsets = call["dy"].shape, call["x"].shape, call["offsets"].shape
    check_shape(dy, "dy", "rows", "N")
    check_shape(x, "x", dy[0], "K")
    check_shape(offsets, "offsets", "experts")
    shape, dtype = (offsets[0], dy[1], x[1]), result_dtype(call, _floats(call, "dy", "x"))
    check_addend(call, "c", dtype, shape)
    return [Result(shape, dtype)]


GROUPED_WEIGHT_GRAD = define(
    "grouped_weight_grad",
    {"dy": "factor", "x": "factor", "offsets": "tensor", "c": "addend"},
    FACTORS,
    _describe_weight_grad,
)


def matmul_list(
    pairs: Iterable[tuple[Array, Array]],
    *,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> list[Array]:
    """Returns `a @ b` for each pair of matrices. Pairs that suit one kernel share its launch.

    The options and the errors are those of `matmul`.
    """
    listed = list(pairs)
    if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in listed):
        raise TypeError("pairs must be a list of (a, b)")
    if not listed:
        return []
    call = {"a": [pair[0] for pair in listed], "b": [pair[1] for pair in listed]}
    return run(MATMUL_LIST, call, None, out_dtype, (precision, config, batch_invariant, max_sms))


def _describe_list(_: Arrays, call: Arguments) -> list[Result]:
    results = []
    for i, (a, b) in enumerate(zip(call["a"], call["b"], strict=True)):
        check_shape(a.shape, f"a[{i}]", "M", "K")
        check_shape(b.shape, f"b[{i}]", a.shape[1], "N")
        dtype = result_dtype(call, [(f"a[{i}]", a), (f"b[{i}]", b)])
        results.append(Result((a.shape[0], b.shape[1]), dtype))
    return results


MATMUL_LIST = define("matmul_list", {"a": "factors", "b": "factors"}, {}, _describe_list)


def moe(
    x: Array,
    gate_up: Array | Quantized,
    down: Array | Quantized,
    topk_ids: Array,
    topk_weights: Array,
    *,
    activation: Activation | Epilogue | None = "silu",
    gate: Gate | None = "halves",
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    input_format: str | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Array:
    """Returns, for each token, the weighted sum over its experts of down(activation(gate) * up).

    The other arguments and the errors are those of `linear`.

    Args:
        x: (tokens, hidden).
        gate_up, down: (experts, 2 * width, hidden) and (experts, hidden, width). With no `gate`,
            the first has only `width` rows.
        topk_ids: (tokens, choices), of int32 or int64. An id that names no expert, such as -1,
            adds nothing.
        topk_weights: Of the same shape: float32, bfloat16 or float16.
        gate_up_bias, down_bias: A row for each expert, in the type of `x` and of the result. With
            an `input_format`, the first is bfloat16.
        input_format: An FP8 format, to which the tokens and their hidden values are quantised in
            blocks of (1, 128).
    """
    given = check_dtype(x, "x", FLOATS)
    if gate is not None:
        check_word(gate, "gate", GATES)
    if input_format is not None:
        check_word(input_format, "input_format", FP8_FORMATS)
    found = input_format or (kind_of(x).narrowed(x, given) if out is None else given)
    call = {
        "x": x, **_experts(gate_up, "gate_up", found, gate), **_experts(down, "down", found, None),
        "topk_ids": topk_ids, "topk_weights": topk_weights, "gate_up_bias": gate_up_bias,
        "down_bias": down_bias, "gate": gate, "input_format": input_format,
        **activation_arguments(activation, x),
    }  # fmt: skip
    return run(MOE, call, out, out_dtype, (precision, config, batch_invariant, max_sms))[0]


def _experts(weights: Any, name: str, activations: str, gate: str | None) -> Arguments:
    if type(weights) is not Quantized:
        return {name: weights, f"{name}_coding": None}
    check_along_k(weights._coding, name, k_is_last=True)
    if weights._shuffled_for is not None:
        check_shuffled_for(weights._shuffled_for, name, activations, gate)
    return {name: weights._data, f"{name}_coding": weights._coding}


def _describe_moe(kind: Arrays, call: Arguments) -> list[Result]:
    x = call["x"].shape
    gate_up, down = (shape_of(call[name], call[f"{name}_coding"]) for name in ("gate_up", "down"))
    check_shape(x, "x", "tokens", "hidden")
    check_shape(gate_up, "gate_up", "experts", "N", x[1])
    check_shape(down, "down", gate_up[0], "hidden", _gated_width(gate_up, "gate_up", call["gate"]))
    check_dtype(call["topk_ids"], "topk_ids", INDICES)
    check_dtype(call["topk_weights"], "topk_weights", FLOATS)
    check_shape(call["topk_ids"].shape, "topk_ids", x[0], "choices")
    check_shape(call["topk_weights"].shape, "topk_weights", *call["topk_ids"].shape)
    dtype = result_dtype(call, _floats(call, "x", "gate_up", "down"))
    inner = "bfloat16" if call["input_format"] else kind.dtype_name(call["x"].dtype)
    _check_bias(call, "gate_up_bias", inner, gate_up)
    _check_bias(call, "down_bias", dtype, down)
    check_epilogue_tensors(call, (1, down[2]))
    return [Result((x[0], down[1]), dtype)]


MOE = define(
    "moe",
    {
        "x": "factor", "gate_up": "factor", "gate_up_coding": "coding", "down": "factor",
        "down_coding": "coding", "topk_ids": "tensor", "topk_weights": "tensor",
        "gate_up_bias": "input", "down_bias": "addend", "tensors": "tensors",
    },
    {**ACTIVATION, "gate": "str?", "input_format": "str?"},
    _describe_moe,
)  # fmt: skip
