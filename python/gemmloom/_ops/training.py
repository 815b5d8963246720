"""The factors of a gradient's products: floats, or with an input format FP8."""

from typing import NamedTuple

from gemmloom._arrays import kind_of
from gemmloom._ops.conversions import FP8_BLOCK, QUANTIZE_WAYS, quantize
from gemmloom._ops.op import Array, Products
from gemmloom._quantized import from_fields


class Ways(NamedTuple):
    """A row for each token, as each kind of product takes it. One that is not wanted is None."""

    along: Array  # against a weight
    down: Array  # summed over the tokens, for a weight's gradient


def both_ways(
    products: Products, x: Array, along: bool = True, down: bool = True, picks: Array = None
) -> Ways:
    """With a format, `picks` names the rows to take down, or -1 for zeros."""
    format = products.call["input_format"]
    if format is None or not (along or down):
        return Ways(x if along else None, x if down else None)
    parts = kind_of(x).run(QUANTIZE_WAYS, (x, picks, format, along, down))

    def coded(codes: Array, scales: Array, length: int) -> Array:
        return from_fields(codes[..., :length], scales.mT, None, None, None, format, 1, FP8_BLOCK)

    rows = x.shape[-2] if picks is None else picks.shape[0]
    return Ways(
        coded(parts[0], parts[1], x.shape[-1]) if along else None,
        coded(parts[-2], parts[-1], rows).mT if down else None,
    )


def as_weight(products: Products, weight: Array) -> Array:
    format = products.call["input_format"]
    return weight if format is None else quantize(weight, format, block=(FP8_BLOCK, FP8_BLOCK))
