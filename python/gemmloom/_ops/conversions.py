"""Makes quantised arrays, decodes them, and reorders them."""

from typing import Any, Literal

from gemmloom._arrays import check_dtype, kind_of, one_of
from gemmloom._ops.op import Call, Gate, Op, Shape
from gemmloom._quantized import Quantized, checked_scale, from_fields, trusted
from gemmloom._quantized.coding import (
    FLOATS,
    FORMATS,
    Block,
    Coding,
    block_count,
    block_of,
    format_of,
)

Rule = Literal["ratio", "round_up", "ocp"]
FP8_BLOCK = 128  # as the library has it for float weights


def quantize(
    x: Any,
    format: str,
    *,
    block: Block | None = None,
    rule: Rule | None = None,
    scale: Any = None,
    scale_dtype: Any = None,
    transpose: bool = False,
    symmetric: bool = True,
) -> Quantized:
    """Returns the codes and scales of `x`. Codes round to nearest even, and saturate.

    Args:
        x: (..., rows, columns) of bfloat16, float16 or float32.
        format, block: As for `Quantized`. A block never spans two matrices.
        rule: How a scale follows from its block's largest magnitude m, where c is the largest code.
            "ratio" is m / c, and "round_up" raises that to a power of two. "ocp" is 2 to the power
            floor(log2 m) - floor(log2 c), which may clip. By default "ocp" for MX, or else "ratio".
        scale: Scales to use, such as a checkpoint's static ones, in place of a rule.
        scale_dtype: By default float32, or the format's own: for MX, E8M0 as uint8.
        transpose: Quantises each matrix's transpose, in one pass. `block` is then the result's.
        symmetric: If not, int4 and int8 get zero points, so that their codes span each block's
            least and greatest values, and 0. Blocks are then one row high.
    """
    described = format_of(format)
    check_dtype(x, "x", FLOATS)
    if len(x.shape) < 2:
        raise ValueError(f"x has shape {tuple(x.shape)}, and needs at least 2 dimensions")
    if transpose:
        x = x.swapaxes(-1, -2)
    kind, sides = kind_of(x), block_of(block, format)
    odd = bool(described.in_pairs and x.shape[-1] % 2 == 1)
    coding = Coding(None, None, None, None, None, format, *sides, 0, 0, odd)
    dtype = described.scale_dtypes[0] if scale_dtype is None else kind.dtype_name(scale_dtype)
    if dtype not in described.scale_dtypes:
        raise TypeError(f"scale_dtype must be {one_of(described.scale_dtypes)}, not {dtype}")
    if not symmetric:
        if not described.takes_zero_points or sides[0] != 1 or dtype not in FLOATS:
            raise ValueError("zero points need int4 or int8, blocks of one row, and float scales")
        if scale is not None or rule is not None:
            raise ValueError("with zero points there can be no rule or given scale")
        return _with_zero_points(x, coding, dtype)
    if scale is not None:
        if rule is not None or scale_dtype is not None or described.has_outer_scale:
            raise ValueError("scale is given, so there can be no rule, scale_dtype or outer scale")
        scale = checked_scale(scale, tuple(x.shape), coding)
    chosen = "given" if scale is not None else rule or described.rule
    data, *scales = kind.run(QUANTIZE, (x, scale, format, sides, chosen, dtype))
    outer_scale = scales[1] if described.has_outer_scale else None
    return trusted(
        coding.changed(data=data, scale=scales[0] if scales else scale, outer_scale=outer_scale)
    )


def _with_zero_points(x: Any, coding: Coding, scale_dtype: str) -> Quantized:
    """It serves weights, once, so the framework's own operations will do."""
    kind, (*rows, columns) = kind_of(x), x.shape
    library, steps = kind.library(x), 2 ** FORMATS[coding.format].bits - 1
    width = max(min(coding.block_columns or columns, columns), 1)
    values = kind.cast(x, "float32")
    values = library.concatenate([values, library.zeros_like(values[..., : -columns % width])], -1)
    blocks = values.reshape(*rows, values.shape[-1] // width, width)
    below, above = (-library.amin(blocks, -1)).clip(0), library.amax(blocks, -1).clip(0)
    limits = (2**-24, 65504) if scale_dtype == "float16" else (2**-126, None)
    step = (above / steps + below / steps).clip(*limits)
    scale = kind.cast(step + 0 * above + 0 * below, scale_dtype)  # an infinity makes it NaN
    step = kind.cast(scale, "float32")
    zero = library.nan_to_num(below / step).round().clip(0, steps) - (steps + 1) // 2
    signed = (blocks / step[..., None] + zero[..., None]).reshape(values.shape)[..., :columns]
    data = quantize(signed, coding.format, block=(None, None), scale=kind.scalar(x, 1)).data
    zero_point = kind.cast(zero + 8 if coding.format == "int4" else zero, "int8")
    return trusted(coding.changed(data=data, scale=scale, zero_point=zero_point))


def coded_shapes(shape: Shape, format: str, block: Shape) -> list[Shape]:
    """Of the data, the scales and any outer scale."""
    described = FORMATS[format]
    data = (*shape[:-1], (shape[-1] + 1) // 2) if described.in_pairs else shape
    grid = (*shape[:-2], block_count(shape[-2], block[0]), block_count(shape[-1], block[1]))
    return [data, grid, (*shape[:-2], 1, 1)] if described.has_outer_scale else [data, grid]


def result_block(out_format: str, weight: Any) -> tuple[int, int]:
    """As many columns of a result share a scale as in the weight. 0 is all."""
    own = type(weight) is Quantized and weight.group_index is None and weight.block[1]
    return 1, FORMATS[out_format].block or own or 0


def quantized_result(results: list[Any], out_format: str, weight: Any) -> Quantized:
    block = result_block(out_format, weight)
    return from_fields(*results, None, None, None, out_format, *block)


def _quantized_shapes(call: Call) -> list[Shape]:
    shapes = coded_shapes(call["x"].shape, call["format"], call["block"])
    return shapes if call["scale"] is None else shapes[:1]


def _decode(codes: Quantized, dtype: Any) -> Any:
    return kind_of(codes).run(DEQUANTIZE, (codes, dtype))[0]


QUANTIZE = Op(
    "quantize",
    {"x": "other", "scale": "other"},
    ("format", "block", "rule", "scale_dtype"),
    _quantized_shapes,
)
DEQUANTIZE = Op("dequantize", {"a": "factor"}, ("dtype",), lambda call: [call["a"].shape])
Quantized._decode = _decode


def _ways_shapes(call: Call) -> list[Shape]:
    """Each way has codes, in rows of whole blocks, and their scales transposed."""
    *batch, rows, columns = call["x"].shape
    picked = rows if call["picks"] is None else call["picks"].shape[0]
    shapes: list[Shape] = []
    for way, lines, length in (("along", rows, columns), ("down", columns, picked)):
        blocks = (length + FP8_BLOCK - 1) // FP8_BLOCK
        if call[way]:
            shapes += [(*batch, lines, blocks * FP8_BLOCK), (*batch, blocks, lines)]
    return shapes


QUANTIZE_WAYS = Op(
    "quantize_ways", {"x": "other", "picks": "other"}, ("format", "along", "down"), _ways_shapes
)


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
    kind, grids = (
        kind_of(weight.scale),
        (weight.scale, weight.zero_point, weight.group_index, weight.outer_scale),
    )
    options = input_dtype, input_format, gate
    if out is None:
        shuffled = kind.run(_PRESHUFFLE, (weight, None, None, *options))
        if not shuffled:
            return weight
        copies = [None if grid is None else kind.copy(grid) for grid in grids]
        layout = *[side or 0 for side in weight.block], *weight.block_offset, False, False
        use = *shuffled[1], *weight.shape
        return from_fields(shuffled[0], *copies, weight.format, *layout, use)

    if type(out) is not Quantized:
        raise TypeError(f"out must be what preshuffle returned, not {type(out).__name__}")
    if _outline(out) != _outline(weight):
        raise ValueError(
            "out was made from another kind of weight: its format, blocks, scales and zero points "
            "must be the same"
        )
    data, use = out._coding.data, out._coding.preshuffled[:2]
    if not use:
        if data.dtype != weight.data.dtype:
            raise TypeError(
                f"out's codes are {data.dtype}, but the weight's are {weight.data.dtype}"
            )
        kind.assign(out.data, weight.data)
    elif not kind.run(_PRESHUFFLE, (weight, data, use, *options)):
        raise ValueError("out was preshuffled for another use, or on another kind of chip")
    for own, new in zip(
        (out.scale, out.zero_point, out.group_index, out.outer_scale), grids, strict=True
    ):
        if own is not None:
            kind.assign(own, new)
    return out


def _outline(weight: Quantized) -> tuple[Any, ...]:
    grids = weight.scale, weight.zero_point, weight.group_index, weight.outer_scale
    arrays = [None if grid is None else (tuple(grid.shape), grid.dtype) for grid in grids]
    return weight.format, weight.shape, weight.block, weight.block_offset, arrays


# It gives the bytes and their use, or nothing if the weight is best left as it is.
_PRESHUFFLE = Op(
    "preshuffle",
    {"weight": "factor", "out": "other"},
    ("use", "input_dtype", "input_format", "gate"),
    lambda _: [],
)
