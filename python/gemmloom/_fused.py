"""Turns a product that has more than its plain arguments into a Call."""

from collections.abc import Callable
from typing import Any

from gemmloom._arrays import Arrays, kind_of
from gemmloom._calls import Call, Coding, shape_of
from gemmloom._conversions import FLOATS, GATES, check_along_k, code_type
from gemmloom._epilogue import Epilogue
from gemmloom._formats import MX_BLOCK, Format, check_word, format_of
from gemmloom._quantized import Quantized, check_dtype, trusted

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")
FP8_FORMATS = ("fp8_e4m3", "fp8_e5m2", "fp8_e4m3_fnuz", "fp8_e5m2_fnuz")
OUT_FORMATS = (*FP8_FORMATS, "mxfp8")


def fused(
    a: Any,
    b: Any,
    c: Any,
    out: Any,
    out_dtype: Any,
    alpha: float,
    beta: float,
    linear: bool,
    options: tuple[str, str | None, bool, int | None],
    bias: Any,
    residual: Any,
    activation: Any,
    gate: str | None = None,
    input_format: str | None = None,
    out_format: str | None = None,
    run: Callable[[Arrays, Call], Any] | None = None,
) -> Any:
    """`options` are precision, config, batch_invariant and max_sms.

    `run` takes the place of Arrays.fused, and the caller then checks the factors' dimensions.
    """
    if input_format is not None and out_format is None and len(getattr(a, "shape", ())) == 1:
        row = fused(
            a[None], b, c, None if out is None else out[None], out_dtype, alpha, beta, linear,
            options, bias, residual, activation, gate, input_format,
        )  # fmt: skip
        return row[0] if out is None else out

    a_coding = b_coding = shuffled_for = None
    if type(a) is Quantized:
        a._refuse_if_preshuffled("be the left factor")
        a, a_coding = a._data, a._coding
        check_along_k(a_coding, "x" if linear else "a", k_is_last=True)
    if type(b) is Quantized:
        b, b_coding, shuffled_for = b._data, b._coding, b._shuffled_for
        check_along_k(b_coding, "weight" if linear else "b", k_is_last=linear)
    kind = kind_of(a)
    if gate is not None:
        check_word(gate, "gate", GATES)
    activation, expression, names, tensors = read_activation(activation, kind, a)

    d_coding, rule = None, "ratio"
    if out_format is not None:
        check_word(out_format, "out_format", OUT_FORMATS)
        if out is not None or out_dtype is not None:
            raise ValueError("out_format makes a new Quantized, so there is no out or out_dtype")
        if len(getattr(a, "shape", ())) < 2:
            raise ValueError("with out_format, x must be an array of at least 2 dimensions")
        if run is None and (not hasattr(b, "shape") or len(shape_of(b, b_coding)) != 2):
            raise ValueError("weight must be an array of 2 dimensions")
        format = format_of(out_format)
        d_coding = Coding(None, None, None, out_format, 1, _group(format, b_coding))
        rule = format.rule

    dtype = None if out_dtype is None else kind.dtype_name(out_dtype)
    needs_dtype = dtype is None and out is None and out_format is None
    if input_format is not None:
        format = format_of(input_format, "input_format")
        if a_coding is not None:
            raise ValueError("x is already a Quantized, so there can be no input_format")
        given = check_dtype(a, "x", FLOATS)
        if len(a.shape) == 0:
            raise ValueError("x has shape (), and needs at least one dimension")
        if needs_dtype:
            dtype = kind.narrowed(a, given)
        odd = bool(format.in_pairs and a.shape[-1] % 2 == 1)
        layout = None, None, input_format, 1, _group(format, b_coding), 0, 0, odd
        a, scale = kind.quantize(a, Coding(None, *layout), format.rule, format.scale_dtypes[0])
        a_coding = Coding(scale, *layout)
    elif needs_dtype and a_coding is not None and b_coding is not None:
        dtype = kind.narrowed(a, kind.quantized_result)

    if shuffled_for is not None and hasattr(a, "dtype"):
        found = kind.dtype_name(a.dtype) if a_coding is None else code_type(a_coding.format)
        if a_coding is None and out is None:
            found = kind.narrowed(a, found)
        check_shuffled_for(shuffled_for, "the weight", found, gate)

    call = Call(
        a, b, c, out, dtype, alpha, beta, linear, *options, bias, residual, activation, gate,
        expression, names, tensors, a_coding, b_coding, d_coding, rule,
    )  # fmt: skip
    result = kind.fused(call) if run is None else run(kind, call)
    if d_coding is not None:
        return trusted(result[0], Coding(result[1], *d_coding[1:]))
    return result


def read_activation(
    activation: Any, kind: Arrays, like: Any
) -> tuple[str | None, str | None, tuple[str, ...], tuple[Any, ...]]:
    """Returns its name, or else its expression with the names and the tensors that this sees."""
    if type(activation) is Epilogue:
        tensors = tuple([_as_array(kind, like, tensor) for tensor in activation._tensors])
        return None, activation._expression, activation._names, tensors
    if activation is not None and (type(activation) is not str or activation not in ACTIVATIONS):
        check_word(activation, "activation, unless it is an Epilogue,", ACTIVATIONS)
    return activation, None, (), ()


def check_shuffled_for(
    shuffled_for: tuple[str, str | None], name: str, found: str, gate: str | None
) -> None:
    if (found, gate) != shuffled_for:
        raise ValueError(
            f"{name} was preshuffled for {shuffled_for[0]} activations and "
            f"gate={shuffled_for[1]!r}, but this call has {found} and gate={gate!r}"
        )


def _as_array(kind: Arrays, like: Any, tensor: Any) -> Any:
    return kind.scalar(like, tensor) if isinstance(tensor, (int, float)) else tensor


def _group(format: Format, weight: Coding | None) -> int:
    """How many columns of activations share a scale: as many as in the weight. 0 is all."""
    if format.is_mx:
        return MX_BLOCK
    if weight is None or weight.group_index is not None:
        return 0
    return weight.block_rows if weight.transposed else weight.block_columns
