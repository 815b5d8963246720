"""What a call that is more than a plain product hands to the native module."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gemmloom._formats import FORMATS, block_count


class Coding(NamedTuple):
    """All of a quantised array but its data. Rows and columns are those of the data."""

    scale: Any
    zero_point: Any
    group_index: Any
    format: str
    block_rows: int  # 0 is the whole side
    block_columns: int
    row_offset: int = 0
    column_offset: int = 0
    odd: bool = False  # a row's last byte has one 4-bit code
    transposed: bool = False  # the array is the transpose of the data
    preshuffled: tuple[int, ...] = ()  # the shape that the data had before

    def stored_shape(self, data: Any) -> tuple[int, ...]:
        """Counts codes."""
        if self.preshuffled:
            return self.preshuffled
        shape = tuple(data.shape)
        if not FORMATS[self.format].in_pairs:
            return shape
        return (*shape[:-1], 2 * shape[-1] - (1 if self.odd else 0))  # no bool meets a symbol

    def grid(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the scales for a stored shape."""
        return (
            *shape[:-2],
            block_count(shape[-2], self.block_rows, self.row_offset),
            block_count(shape[-1], self.block_columns, self.column_offset),
        )


def shape_of(data: Any, coding: Coding | None) -> tuple[int, ...]:
    if coding is None:
        return tuple(data.shape)
    shape = coding.stored_shape(data)
    return (*shape[:-2], shape[-1], shape[-2]) if coding.transposed else shape


class Call(NamedTuple):
    """A fused or quantised product. The native module reads the fields by place."""

    a: Any
    b: Any
    c: Any
    out: Any
    out_dtype: str | None
    alpha: float
    beta: float
    linear: bool  # b is a weight of N x K
    precision: str
    config: str | None
    batch_invariant: bool
    max_sms: int | None
    bias: Any
    residual: Any
    activation: str | None
    gate: str | None
    expression: str | None
    names: Sequence[str]  # of the expression's tensors
    tensors: Sequence[Any]
    a_coding: Coding | None
    b_coding: Coding | None
    d_coding: Coding | None  # it has no scale until the result is made
    rule: str  # for the result's scales

    def inputs(self) -> list[Any]:
        arrays = [self.c, self.bias, self.residual, *self.tensors]
        for coding in (self.a_coding, self.b_coding):
            if coding is not None:
                arrays += coding[:3]
        return [self.a, self.b, *[array for array in arrays if array is not None]]


Arguments = dict[str, Any]


class Result(NamedTuple):
    shape: Sequence[int]
    dtype: str
    channels_last: bool = False


class Operation(NamedTuple):
    """One that is built on products. Its calls are Arguments, with every key that is named here."""

    name: str  # of its native function, and of its torch operator
    # What each array is. The first decides the device.
    #   factor, factors: floats that are multiplied, or the data that `<name>_coding` describes
    #   input, addend: None, or floats of the factors' type and of the result's
    #   tensor, tensors: any other; the first may be None
    #   coding: None, or a Coding
    arrays: dict[str, str]
    options: dict[str, str]  # each with its type in a torch schema
    describe: Callable[[Any, Arguments], list[Result]]  # checks a call, given its Arrays

    def inputs(self, call: Arguments) -> list[tuple[str, Any]]:
        """Each array that the call has, with its name."""
        named: list[tuple[str, Any]] = []
        for name, part in self.arrays.items():
            value = call[name]
            if part in ("factors", "tensors"):
                named += [(f"{name}[{i}]", array) for i, array in enumerate(value)]
            elif part == "coding" and value is not None:
                parts = zip(Coding._fields[:3], value[:3], strict=True)
                named += [pair for pair in parts if pair[1] is not None]
            elif part == "factor" or value is not None:
                named.append((name, value))
        return named
