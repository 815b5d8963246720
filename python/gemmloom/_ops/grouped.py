"""Products in groups, in a list, and in a layer of experts."""

from collections.abc import Iterable
from typing import Any

from gemmloom._arrays import check_dtype, kind_of
from gemmloom._epilogue import Epilogue
from gemmloom._ops.conversions import FP8_BLOCK, quantized_result
from gemmloom._ops.op import (
    LIMITS,
    Activation,
    Array,
    Call,
    Gate,
    Op,
    Precision,
    Products,
    Rules,
    Shape,
    Sums,
    scaled,
)
from gemmloom._ops.product import finished_shapes, weight_gradient
from gemmloom._ops.training import Ways, both_ways
from gemmloom._quantized import Quantized
from gemmloom._quantized.coding import FLOATS

Picked = tuple[Array, Array]  # a factor, and any table from which the product gathers its rows


def grouped_linear(
    x: Array | Quantized,
    weights: Array | Quantized,
    bias: Array | None = None,
    *,
    offsets: Array | None = None,
    counts: Array | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    activation: Activation | Epilogue | None = None,
    residual: Array | None = None,
    gate: Gate | None = None,
    input_format: str | None = None,
    out_format: str | None = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Array:
    """`linear` for each expert's rows of `x`, in one launch. The host never reads their sizes.

    Rows in no group are zeros in a new result, and `out` keeps what it had there. The other
    arguments and the errors are those of `linear`.

    Args:
        weights: (experts, N, K).
        bias: (experts, N), or (N,) for all.
        offsets: For `x` of (rows, K), where each expert's rows end: int32 or int64. Each is
            clamped between the end before it and the number of rows.
        counts: Instead, for `x` of (experts, capacity, K), how many rows each expert has.
    """
    if type(activation) is Epilogue:
        activation = activation._beside(x)
    offsets, counts = _int32(offsets, "offsets"), _int32(counts, "counts")
    arguments = (
        x, weights, bias, residual, offsets, counts, None, None, activation, out, out_dtype, gate,
        input_format, out_format, None, precision, config, batch_invariant, max_sms,
    )  # fmt: skip
    results = kind_of(x).run(GROUPED_LINEAR, arguments)
    return results[0] if out_format is None else quantized_result(results, out_format, weights)


def _int32(sizes: Any, name: str) -> Any:
    if sizes is None or getattr(getattr(sizes, "dtype", None), "itemsize", None) == 4:
        return sizes
    check_dtype(sizes, name, ("int32", "int64"))
    kind = kind_of(sizes)
    return kind.cast(kind.clamped(sizes, 0, 2**31 - 1), "int32")


def rows_in_groups(call: Call, rows: Array) -> Array:
    """A mask that broadcasts to x and to the result."""
    counts, offsets = call["counts"], call["offsets"]
    if counts is not None:
        end = counts[:, None, None]
    else:
        end = offsets.amax() if offsets.shape[0] > 0 else offsets.sum()
    return kind_of(rows).library(rows).arange(rows.shape[-2], device=rows.device)[:, None] < end


def _in_whole_blocks(ends: Array, rows: int) -> tuple[Array, Array]:
    """Pads each group to whole blocks. Returns their ends, and each row's source or -1."""
    library = kind_of(ends).library(ends)
    ends = ends.clamp(0, rows).cummax(0).values
    sizes = ends.diff(prepend=ends.new_zeros(1))
    padded = (sizes + FP8_BLOCK - 1) // FP8_BLOCK * FP8_BLOCK
    new_ends = padded.cumsum(0)
    places = library.arange((rows // FP8_BLOCK + ends.shape[0]) * FP8_BLOCK, device=ends.device)
    group = library.searchsorted(new_ends, places, right=True).clamp(max=ends.shape[0] - 1)
    sources = places + (ends - sizes - new_ends + padded)[group]
    return new_ends.int(), sources.where(sources < ends[group], -1).int()


class GroupSums:
    """Sums each group's rows, for the gradients of its weights."""

    def __init__(self, products: Products, ends: Array, rows: int) -> None:
        self.products, self.ends, self.sources = products, ends, None
        if products.call["input_format"] is not None and ends.shape[0] > 0:
            self.ends, self.sources = _in_whole_blocks(ends, rows)  # no two share a scale

    def ways(self, x: Array, along: bool, down: bool) -> Ways:
        return both_ways(self.products, x, along, down, self.sources if down else None)

    def picked(self, x: Array, rows: Array = None) -> Picked:
        """A factor of `gradient`, from the `rows` of `x`, or from all."""
        if self.sources is None:
            return x, rows
        picks = self.sources
        if rows is not None:
            picks = kind_of(rows).library(rows).cat([rows, rows.new_full((1,), -1)])[picks]
        return both_ways(self.products, x, along=False, picks=picks).down, None

    def gradient(self, dtype: Any, dy: Picked, x: Picked) -> Array:
        factors = {"dy": dy[0], "dy_rows": dy[1], "x": x[0], "x_rows": x[1]}
        return self.products.run(GROUPED_WEIGHT_GRAD, **factors, offsets=self.ends, out_dtype=dtype)


def _of_weights(sums: Sums, grad: Array, x: Array) -> Array:
    if sums.call["counts"] is None:
        groups = GroupSums(sums, sums.call["offsets"], x.shape[0])
        return groups.gradient(x.dtype, groups.picked(grad), groups.picked(x))
    inside = rows_in_groups(sums.call, x)
    dy, rows = (both_ways(sums, each.where(inside, 0), along=False).down for each in (grad, x))
    return weight_gradient(sums, dy, rows, x.dtype)


def _add_bias(sums: Sums, result: Array, bias: Array) -> Array:
    if sums.call["counts"] is not None:
        return result + bias.unsqueeze(-2)
    # As a product with ones, whose gradient sums each group in float32.
    columns = bias.expand(sums.shapes[1][0], -1).unsqueeze(-1)
    return result + sums.run(
        GROUPED_LINEAR, x=bias.new_ones(result.shape[0], 1), weights=columns, precision="exact"
    )


def _through_groups(sums: Sums, rows: Array, weights: Array) -> Array:
    format, alpha = sums.call.get("input_format"), sums.call.get("alpha", 1)
    return scaled(sums.run(GROUPED_LINEAR, x=rows, weights=weights, input_format=format), alpha)


def _of_x(sums: Sums, grad: Array, weights: Array) -> Array:
    return _through_groups(sums, grad, weights.mT)


def _grouped_shapes(call: Call) -> list[Shape]:
    weights, rows = call["weights"], call["places"] if call["rows"] is None else call["rows"]
    down = call["x"].shape[:-1] if rows is None else rows.shape[:1]
    return finished_shapes(call, [*down, weights.shape[1]], weights)


# Only moe's gradient gives `rows`, which picks those of x, and `places`: see add_combined_matmul.
GROUPED_LINEAR = Op(
    "grouped_linear",
    {
        "x": "factor", "weights": "factor", "bias": "addend", "residual": "addend",
        "offsets": "other", "counts": "other", "rows": "other", "places": "other",
        "activation": "other", "out": "other",
    },
    ("out_dtype", "gate", "input_format", "out_format", "outputs", *LIMITS),
    _grouped_shapes,
    Rules((_of_x, _of_weights), _add_bias, rows_in_groups),
)  # fmt: skip


def grouped_weight_grad(
    dy: Array | Quantized,
    x: Array | Quantized,
    offsets: Array,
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
    """Returns `alpha * dy[rows].T @ x[rows] + beta * c` for each expert's rows: (experts, N, K).

    An expert with no rows has sums of zero. The other arguments are those of `matmul`.

    Args:
        dy, x: (rows, N) and (rows, K). A `Quantized` is dequantised first.
        offsets: As for `grouped_linear`.
    """
    dy, x, offsets = _values(dy, x), _values(x, dy), _int32(offsets, "offsets")
    arguments = (
        dy, x, offsets, c, None, None, out, out_dtype, alpha, beta, precision, config, max_sms,
    )  # fmt: skip
    return kind_of(dy).run(GROUPED_WEIGHT_GRAD, arguments)[0]


def _values(factor: Any, other: Any) -> Any:
    if type(factor) is not Quantized:
        return factor
    if type(other) is Quantized:
        return factor.dequantize(
            "bfloat16" if kind_of(factor.scale).prefers_bfloat16 else "float32"
        )
    return factor.dequantize(check_dtype(other, "the factor that meets a Quantized", FLOATS))


GROUPED_WEIGHT_GRAD = Op(
    "grouped_weight_grad",
    {
        "dy": "factor", "x": "factor", "offsets": "other", "c": "addend", "dy_rows": "other",
        "x_rows": "other", "out": "other",
    },
    ("out_dtype", "alpha", "beta", "precision", "config", "max_sms"),
    lambda call: [(call["offsets"].shape[0], call["dy"].shape[1], call["x"].shape[1])],
    Rules(
        (
            lambda sums, grad, x: _through_groups(sums, x, grad),
            lambda sums, grad, dy: _through_groups(sums, dy, grad.mT),
        )
    ),
)  # fmt: skip


def matmul_list(
    pairs: Iterable[tuple[Array, Array]],
    *,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> list[Array]:
    """Returns `a @ b` for each pair of matrices. Pairs that suit one kernel share its launch.

    The options and the errors are those of `matmul`.
    """
    listed = list(pairs)
    if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in listed):
        raise TypeError("pairs must be a list of (a, b)")
    if not listed:
        return []
    a, b = [pair[0] for pair in listed], [pair[1] for pair in listed]
    arguments = a, b, out_dtype, precision, config, batch_invariant, max_sms
    return kind_of(a[0]).run(MATMUL_LIST, arguments)  # type: ignore[no-any-return]


MATMUL_LIST = Op(
    "matmul_list",
    {"a": "factor", "b": "factor"},
    ("out_dtype", *LIMITS),
    lambda call: [(a.shape[0], b.shape[1]) for a, b in zip(call["a"], call["b"], strict=True)],
)


def moe(
    x: Array | Quantized,
    gate_up: Array | Quantized,
    down: Array | Quantized,
    topk_ids: Array,
    topk_weights: Array,
    *,
    activation: Activation | Epilogue | None = "silu",
    gate: Gate | None = "halves",
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    expert_map: Array | None = None,
    input_format: str | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Array:
    """Returns, for each token, the weighted sum over its experts of down(activation(gate) * up).

    The other arguments and the errors are those of `linear`.

    Args:
        x: (tokens, hidden). As a `Quantized` of FP8 or int8, it implies that `input_format`.
        gate_up, down: (experts, 2 * width, hidden) and (experts, hidden, width). With no `gate`,
            the first has only `width` rows.
        topk_ids: (tokens, choices), of 32 or 64 bits, with or without a sign. An id that names no
            expert, such as -1, adds nothing.
        topk_weights: Of the same shape: float32, bfloat16 or float16.
        gate_up_bias, down_bias: A row for each expert, in the type of `x` and of the result. With
            an `input_format`, the first is bfloat16. Either may be float32.
        expert_map: int32, giving each id its expert, or -1.
        input_format: The format to which the tokens and their hidden values are quantised: FP8 in
            blocks of (1, 128), or int8 in whole rows.
        out: It may be `x`.
    """
    if type(activation) is Epilogue:
        activation = activation._beside(x)
    arguments = (
        x, gate_up, down, topk_ids, topk_weights, gate_up_bias, down_bias, expert_map, activation,
        out, out_dtype, gate, input_format, precision, config, batch_invariant, max_sms,
    )  # fmt: skip
    return kind_of(x).run(MOE, arguments)[0]


MOE = Op(
    "moe",
    {
        "x": "factor", "gate_up": "factor", "down": "factor", "topk_ids": "other",
        "topk_weights": "other", "gate_up_bias": "hidden", "down_bias": "addend",
        "expert_map": "other", "activation": "other", "out": "other",
    },
    ("out_dtype", "gate", "input_format", *LIMITS),
    lambda call: [(call["x"].shape[0], call["down"].shape[1])],
    in_place=["x"],
)  # fmt: skip
