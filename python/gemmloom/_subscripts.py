"""An einsum's indices, for shapes that are symbolic and for gradients."""

from string import ascii_letters


def subscripts(spec: str, a_rank: int, b_rank: int) -> tuple[str, str, str]:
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
