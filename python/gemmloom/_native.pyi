from collections.abc import Sequence
from typing import Any

from gemmloom._arrays import Arrays
from gemmloom._calls import Call, Coding

version: str

# A plain product has only the first 12 fields of a Call. With `linear`, its `c` is the bias.
def product(kind: Arrays, call: Call | tuple[Any, ...], /) -> Any: ...
def quantize(kind: Arrays, x: Any, data: Any, coding: Coding, rule: str, /) -> None: ...
def dequantize(kind: Arrays, data: Any, coding: Coding, values: Any, /) -> None: ...

# Returns the bytes, or None if the weight is best left as it is.
def preshuffle(
    kind: Arrays,
    data: Any,
    coding: Coding,
    input_dtype: str,
    input_format: str | None,
    gate: str | None,
    out: Any,
    /,
) -> Any: ...

# Each Operation has a function of its name, which takes an Arrays and a call that has its `out`.
def einsum_shape(spec: str, a: Sequence[int], b: Sequence[int], /) -> list[int]: ...
def conv_shape(
    x: Sequence[int],
    weight: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    /,
) -> list[int]: ...

# Tells when the graph that an array's stream is capturing can no longer run.
class GraphWatch:
    def __init__(self, kind: Arrays, like: Any, /) -> None: ...
    def ended(self) -> bool: ...
