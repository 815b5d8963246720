"""Contractions of two tensors."""

from functools import partial
from string import ascii_letters
from typing import Any

from gemmloom._arrays import kind_of
from gemmloom._ops.op import Array, Call, Op, Precision, Rules, Shape, Sums


def einsum(
    spec: str,
    a: Array,
    b: Array,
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
    """Returns `alpha * numpy.einsum(spec, a, b) + beta * c`, contiguous unless `out` is given.

    The other arguments and the errors are those of `matmul`.
    """
    return kind_of(a).run(
        EINSUM, (a, b, c, out, spec, alpha, beta, out_dtype, precision, config, max_sms)
    )[0]


def _subscripts(spec: str, a_rank: int, b_rank: int) -> tuple[str, str, str]:
    """A letter for each dimension of a, of b and of the result. `spec` must be valid."""
    inputs, arrow, result = "".join(spec.split()).partition("->")
    a, b = inputs.split(",")
    if not arrow:
        result = "..." + "".join(sorted(x for x in ascii_letters if inputs.count(x) == 1))
    counts = [rank - len(term.replace("...", "")) for term, rank in ((a, a_rank), (b, b_rank))]
    dots = "".join(x for x in ascii_letters if x not in inputs)[: max(counts)]
    return (
        a.replace("...", dots[len(dots) - counts[0] :]),
        b.replace("...", dots[len(dots) - counts[1] :]),
        result.replace("...", dots),
    )


def _shapes(call: Call) -> list[Shape]:
    a, b = call["a"].shape, call["b"].shape
    left, right, result = _subscripts(call["spec"], len(a), len(b))
    sizes: dict[str, int] = {}
    for letter, size in zip(left + right, (*a, *b), strict=True):
        if letter not in sizes or sizes[letter] == 1:
            sizes[letter] = size
    return [[sizes[letter] for letter in result]]


def _gradient(index: int, sums: Sums, grad: Array, other: Array) -> Array:
    terms = _subscripts(sums.call["spec"], *map(len, sums.shapes))
    own, theirs, shape = terms[index], terms[1 - index], sums.shapes[index]
    if len(set(own)) != len(own):
        raise RuntimeError("an einsum operand that repeats an index has no gradient")
    # An index of size 1 may have been broadcast, and one that nothing else has was summed.
    kept = [x for x, size in zip(own, shape, strict=True) if x in theirs + terms[2] and size != 1]
    result = sums.run(EINSUM, a=grad, b=other, spec=f"{terms[2]},{theirs}->{''.join(kept)}")
    return result[tuple([slice(None) if x in kept else None for x in own])].expand(shape)


EINSUM = Op(
    "einsum",
    {"a": "factor", "b": "factor", "c": "addend", "out": "other"},
    ("spec", "alpha", "beta", "out_dtype", "precision", "config", "max_sms"),
    _shapes,
    Rules((partial(_gradient, 0), partial(_gradient, 1))),
)
