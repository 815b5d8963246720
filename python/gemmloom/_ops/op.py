"""What an operation is made of. The native module checks its calls, and runs them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from gemmloom import _native
from gemmloom._epilogue import Epilogue
from gemmloom._quantized import Quantized, from_fields
from gemmloom._quantized.coding import ARRAYS

Array = Any
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Gate = Literal["halves", "interleaved"]
Precision = Literal["exact", "tf32", "fast_sums"]
Call = dict[str, Any]
Shape = Sequence[int]

# What each array is to automatic mixed precision:
#   factor   floats that are multiplied, a list of them, or a Quantized
#   addend   of the result's type
#   hidden   of the type of moe's hidden values
#   other    left alone
Part = Literal["factor", "addend", "hidden", "other"]
LIMITS = ("precision", "config", "batch_invariant", "max_sms")
# With a float here, torch.compile would trace each graph twice.
DEFAULTS: Call = {"alpha": 1, "precision": "exact", "batch_invariant": False, "linear": False}


class Products(Protocol):
    """Runs those that a call's gradients need."""

    call: Call

    def run(self, op: "Op", **arguments: Any) -> Array:
        """It takes the call's other options, where it has them too."""

    def run_all(self, op: "Op", **arguments: Any) -> list[Array]:
        """The same, for every result."""


class Sums(Products, Protocol):
    """A call's bare sums, as the gradient rules see them."""

    shapes: list[Shape]  # of the two factors
    by_columns: bool  # how the second lay in memory


# A factor's gradient, from that of the sums and from the other factor.
Gradient = Callable[[Sums, Array, Array], Array]


class Rules(NamedTuple):
    """For a call that needs a gradient."""

    factors: tuple[Gradient, Gradient]
    add_bias: Callable[[Sums, Array, Array], Array] = lambda _, sums, bias: sums + bias
    # Where the result is computed, if not everywhere.
    mask: Callable[[Call, Array], Array] | None = None
    # With an input format, both gradients from both factors. Each is None if its other factor is.
    quantized: Callable[[Sums, Array, Array, Array], tuple[Array, Array]] | None = None


class Op:
    def __init__(
        self,
        name: str,
        arrays: dict[str, Part],
        options: Sequence[str],
        shapes: Callable[[Call], list[Shape]],
        rules: Rules | None = None,
        in_place: Sequence[str] = (),
    ) -> None:
        """Calls list the `arrays`, with any `out` last, and then the `options`.

        `shapes` gives those of a valid call's results. It serves tensors whose sizes are symbols.
        `out` may be an addend, or one of `in_place`.
        """
        self.name, self.arrays, self.shapes, self.rules = name, arrays, shapes, rules
        self.names = (*arrays, *options)
        self.factors = [name for name, part in arrays.items() if part == "factor"]
        self.in_place = [*in_place, *[name for name, part in arrays.items() if part == "addend"]]
        self.out = self.names.index("out") if "out" in arrays else None
        self.native = _native.Operation(name, self.names, len(arrays), Quantized, Epilogue)

    def call_from(self, given: Call) -> Call:
        return {name: given.get(name, DEFAULTS.get(name)) for name in self.names}

    def inputs(self, call: Call) -> list[tuple[str, Array]]:
        """Each array that the call reads, with its argument's name."""
        names = {"a": "x", "b": "weight"} if call.get("linear") else {}
        return [
            (names.get(name, name), array)
            for name in self.arrays
            if name != "out"
            for array in arrays_in(call[name], name == "activation")
        ]


def arrays_in(value: Any, is_activation: bool) -> list[Array]:
    if type(value) is Quantized:
        return [array for array in value._coding[:ARRAYS] if array is not None]
    if is_activation:
        return list(value._tensors) if type(value) is Epilogue else []
    return value if type(value) is list else [] if value is None else [value]


def mapped(value: Any, function: Callable[[Array], Any]) -> Any:
    """An argument, with `function` applied to each of its arrays."""
    if type(value) is Quantized:
        arrays: list[Any] = [mapped(array, function) for array in value._coding[:ARRAYS]]
        return from_fields(*arrays, *value._coding[ARRAYS:])
    if type(value) is Epilogue:
        return value._with([function(tensor) for tensor in value._tensors])
    if type(value) is list:
        return [function(array) for array in value]
    return value if value is None or isinstance(value, str) else function(value)


def scaled(array: Array, factor: float) -> Array:
    if factor == 0:  # it is not read, so not even a NaN passes
        return array.new_zeros(array.shape)
    return array if factor == 1 else array * factor
