"""Makes quantised arrays, and reorders them."""

from typing import Any, Literal

from gemmloom._arrays import kind_of
from gemmloom._calls import Coding
from gemmloom._formats import FORMATS, Block, block_of, check_word, format_of, one_of
from gemmloom._quantized import Quantized, check_dtype, checked_scale, trusted

Rule = Literal["ratio", "round_up", "ocp"]
Gate = Literal["halves", "interleaved"]
GATES = ("halves", "interleaved")
FLOATS = ("bfloat16", "float16", "float32")


def quantize(
    x: Any,
    format: str,
    *,
    block: Block | None = None,
    rule: Rule | None = None,
    scale: Any = None,
    scale_dtype: Any = None,
    transpose: bool = False,
) -> Quantized:
    """Returns the codes and scales of `x`. Codes round to nearest even, and saturate.

    Args:
        x: (..., rows, columns) of bfloat16, float16 or float32.
        format, block: As for `Quantized`. A block never spans two matrices.
        rule: How a scale follows from its block's largest magnitude m, where c is the largest code.
            "ratio" is m / c, and "round_up" raises that to a power of two. "ocp" is 2 to the power
            floor(log2 m) - floor(log2 c), which may clip. By default "ocp" for MX, or else "ratio".
        scale: Scales to use, such as a checkpoint's static ones, in place of a rule.
        scale_dtype: By default float32, or for MX E8M0 as uint8.
        transpose: Quantises each matrix's transpose, in one pass. `block` is then the result's.
    """
    described = format_of(format)
    check_dtype(x, "x", FLOATS)
    if len(x.shape) < 2:
        raise ValueError(f"x has shape {tuple(x.shape)}, and needs at least 2 dimensions")
    if transpose:
        x = x.swapaxes(-1, -2)
    kind = kind_of(x)
    rows, columns = block_of(block, format)
    odd = described.in_pairs and x.shape[-1] % 2 == 1
    coding = Coding(None, None, None, format, rows, columns, 0, 0, bool(odd))
    dtype = described.scale_dtypes[0] if scale_dtype is None else kind.dtype_name(scale_dtype)
    if scale is not None:
        if rule is not None or scale_dtype is not None:
            raise ValueError("scale is given, so there can be no rule or scale_dtype")
        coding = coding._replace(scale=checked_scale(scale, tuple(x.shape), coding))
        return trusted(kind.quantize(x, coding, "given", dtype)[0], coding)

    if dtype not in described.scale_dtypes:
        raise TypeError(f"scale_dtype must be {one_of(described.scale_dtypes)}, not {dtype}")
    if rule is not None or dtype not in FLOATS:
        rules = ("ratio", "round_up", "ocp") if dtype in FLOATS else ("round_up", "ocp")
        check_word(rule or described.rule, "rule" if dtype in FLOATS else "for E8M0, rule", rules)
    data, scale = kind.quantize(x, coding, rule or described.rule, dtype)
    return trusted(data, Coding(scale, *coding[1:]))


def code_type(format: str) -> str:
    return "fp8_e4m3" if format == "mxfp8" else format


def preshuffle(
    weight: Any,
    *,
    input_dtype: Any = None,
    input_format: str | None = None,
    gate: Gate | None = None,
    out: Quantized | None = None,
) -> Any:
    """Returns a Quantized weight of (N, K) or (experts, N, K) in the order that is fastest here.

    The result can only be multiplied, with the activations and the gate that it was made for. It
    shares no memory with `weight`, unless that is best left alone and so is returned as it is.

    Args:
        input_dtype: The activations' type. By default bfloat16.
        input_format: Their format instead, if they will be quantised.
        gate: As for `linear`.
        out: The result of a like call, to be refreshed at the addresses that a graph may hold.
    """
    if type(weight) is not Quantized:
        raise TypeError(f"weight must be a Quantized, not {type(weight).__name__}")
    weight._refuse_if_preshuffled("be preshuffled again")
    if len(weight.shape) > 3:
        raise ValueError(f"weight has shape {weight.shape}, but must be (N, K) or (experts, N, K)")
    if gate is not None:
        check_word(gate, "gate", GATES)
    data, coding = weight._data, weight._coding
    check_along_k(coding, "weight", k_is_last=True)
    kind = kind_of(data)
    dtype = "bfloat16" if input_dtype is None else kind.dtype_name(input_dtype)
    if dtype not in FLOATS:
        raise TypeError(f"input_dtype must be {one_of(FLOATS)}, not {dtype}")
    if input_format is not None:
        format_of(input_format, "input_format")
        if input_dtype is not None:
            raise ValueError("give input_dtype or input_format, but not both")

    use = (dtype if input_format is None else code_type(input_format), gate)
    grids = weight.scale, weight.zero_point, weight.group_index
    if out is None:
        shuffled = kind.preshuffle(data, coding, dtype, input_format, gate, None)
        if shuffled is None:
            return weight
        rows, columns = weight.block
        scale, zero_point, group_index = (None if x is None else kind.copy(x) for x in grids)
        result = trusted(
            shuffled,
            Coding(
                scale, zero_point, group_index, weight.format, rows or 0, columns or 0,
                *weight.block_offset, preshuffled=weight.shape,
            ),
        )  # fmt: skip
        result._shuffled_for = use
        return result

    if type(out) is not Quantized:
        raise TypeError(f"out must be what preshuffle returned, not {type(out).__name__}")
    if _outline(out) != _outline(weight) or out._shuffled_for not in (None, use):
        raise ValueError(
            "out was made from another kind of weight, or for another use: its format, blocks, "
            "scales, zero points, activations and gate must be the same"
        )
    if out._shuffled_for is None:
        if out._data.dtype != data.dtype:
            raise TypeError(f"out's codes are {out._data.dtype}, but the weight's are {data.dtype}")
        kind.assign(out.data, weight.data)
    elif kind.preshuffle(data, coding, dtype, input_format, gate, out._data) is None:
        raise ValueError("out was preshuffled for other activations, or on another kind of chip")
    for own, new in zip((out.scale, out.zero_point, out.group_index), grids, strict=True):
        if own is not None:
            kind.assign(own, new)
    return out


def _outline(weight: Quantized) -> tuple[Any, ...]:
    grids = weight.scale, weight.zero_point, weight.group_index
    arrays = [None if grid is None else (tuple(grid.shape), grid.dtype) for grid in grids]
    return weight.format, weight.shape, weight.block, weight.block_offset, arrays


def check_along_k(coding: Coding, name: str, k_is_last: bool) -> None:
    """Some things run along the data's rows, which must then be along K."""
    if coding.transposed != k_is_last:
        return
    if coding.preshuffled or coding.group_index is not None or FORMATS[coding.format].in_pairs:
        raise ValueError(
            f"{name} is 4-bit, preshuffled or has a group_index, so its data's rows must run along "
            "K: use linear(x, weight) or matmul(x, weight.mT), with a weight of (N, K)"
        )
