"""Rules for shapes, whose sizes may be symbolic."""

import operator
from collections.abc import Sequence
from typing import Any


def text_of(shape: Sequence[int]) -> str:
    # Dynamo cannot format a symbolic size; operator.index makes it a number.
    return str(tuple([operator.index(size) for size in shape]))


def check_broadcast(addend: Any, name: str, full: Sequence[int]) -> None:
    shape = addend.shape
    if len(shape) > len(full) or not all(
        shape[-i] == full[-i] or shape[-i] == 1 for i in range(1, len(shape) + 1)
    ):
        raise ValueError(
            f"{name} has shape {text_of(shape)}, which does not broadcast to {text_of(full)}"
        )


def check_out_shape(out: Any, shape: Sequence[int]) -> None:
    if list(out.shape) != list(shape):
        raise ValueError(
            f"out has shape {text_of(out.shape)}, but the result has shape {text_of(shape)}"
        )


def check_shape(shape: Sequence[int], name: str, *wanted: int | str) -> None:
    """A word among the `wanted` sizes stands for any."""
    if len(shape) != len(wanted) or any(
        not isinstance(size, str) and found != size
        for found, size in zip(shape, wanted, strict=True)
    ):
        sizes = ", ".join([size if isinstance(size, str) else str(int(size)) for size in wanted])
        end = "," if len(wanted) == 1 else ""
        raise ValueError(f"{name} has shape {text_of(shape)}, but needs ({sizes}{end})")
