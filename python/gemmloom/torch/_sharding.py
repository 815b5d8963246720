"""DTensor's rules for the operators. Importing this registers them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

Sharding = tuple[list[Placement], list[Placement]]


def _shardings(linear: bool, a: Any, b: Any, c: Any = None, **_: Any) -> list[Sharding]:
    """The placements of the result and of the operands that need no communication."""

    # Each dimension gets a label, as in an einsum. Batch dimensions count from the right.
    def batch(count: int) -> list[str]:
        return [str(back) for back in range(-count, 0)]

    rows = ["m"] if a.ndim > 1 else []
    columns = ["n"] if b.ndim > 1 else []
    result = [*batch(max(a.ndim, b.ndim) - 2), *rows, *columns]
    operands = [
        (a.shape, [*batch(a.ndim - 2), *rows, "k"]),
        (b.shape, ["n", "k"] if linear else [*batch(b.ndim - 2), "k", *columns]),
    ]
    if c is not None:
        operands.append((c.shape, result[len(result) - c.ndim :]))

    def split(label: str, shape: Sequence[int], labels: Sequence[str]) -> Placement:
        # A dimension of size 1 may be broadcast, and then every rank needs it.
        if label in labels and shape[labels.index(label)] != 1:
            return Shard(labels.index(label))
        return Replicate()

    shardings: list[Sharding] = [([Replicate()], [Replicate()] * len(operands))]
    # Each rank adds its share of c, so that the sum over ranks holds it once.
    share: list[Placement] = [] if c is None else [Partial()]
    for label in ("k", *result):
        inputs = [split(label, *operand) for operand in operands]
        if not any(placement.is_shard() for placement in inputs[:2]):
            continue
        if label == "k":
            shardings.append(([Partial()], inputs[:2] + share))
        else:
            shardings.append(([Shard(result.index(label))], inputs))
    return shardings


register_sharding(torch.ops.gemmloom.matmul.default)(partial(_shardings, False))
register_sharding(torch.ops.gemmloom.linear.default)(partial(_shardings, True))
