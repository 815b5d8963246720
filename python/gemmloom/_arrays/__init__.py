"""What DLPack leaves to each framework: making arrays, and naming types and streams."""

import sys
from collections.abc import Callable, Sequence
from typing import Any


class Arrays:
    """Arrays that follow the array API standard. Subclasses serve the frameworks that we know."""

    prefers_bfloat16 = False  # to float32, for a product of codes
    allocates_for_graphs = False  # what it frees in a capture stays the graph's

    def run(self, op: Any, arguments: tuple[Any, ...]) -> Any:
        """Returns the list of an Op's results."""
        return op.native.run(self, arguments, None)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, channels_last: bool) -> Any:
        if channels_last:
            memory = self.empty(like, (shape[0], *shape[2:], shape[1]), dtype, False)
            return self.library(like).moveaxis(memory, -1, 1)
        is_fp8 = dtype.startswith(("float8_e4", "float8_e5"))
        return self.allocate(like, shape, "uint8" if is_fp8 else dtype)

    def maker(self, result: Any) -> Callable[[], Any] | None:
        """What makes another like it more quickly than `empty`, if anything does."""
        return None

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        namespace = self.library(like)
        return namespace.empty(shape, dtype=getattr(namespace, dtype), device=like.device)

    def library(self, like: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise TypeError(f"cannot make an array of type {type(like).__name__}: pass out")
        return like.__array_namespace__()

    def scalar(self, like: Any, value: float) -> Any:
        return self.library(like).full((), value, dtype="float32", device=like.device)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype)

    def clamped(self, array: Any, least: int, most: int) -> Any:
        return array.clip(least, most)

    def compact(self, array: Any) -> Any:
        """A copy that is packed in memory."""
        return array.__array_namespace__().asarray(array, copy=True)

    def copy(self, array: Any) -> Any:
        return self.compact(array)

    def assign(self, array: Any, values: Any) -> None:
        array[...] = values

    def was_freed(self, array: Any) -> bool:
        return False

    def dtype_name(self, dtype: Any) -> str:
        return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]

    def stream(self, like: Any) -> int | None:
        """The current stream of the array's GPU. With None, a call waits for its own work."""
        return None


_STANDARD = Arrays()
_REGISTERED: list[tuple[str, str, Arrays]] = []
_BY_TYPE: dict[type, Arrays] = {}


def register(module: str, name: str, kind: Arrays) -> None:
    """`kind` serves the class of that name, and its subclasses. The module need not be loaded."""
    _REGISTERED.insert(0, (module, name, kind))


def find_kind(array: Any) -> Arrays:
    for module, name, kind in _REGISTERED:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return kind
    return _STANDARD


def kind_of(array: Any) -> Arrays:
    try:
        return _BY_TYPE[type(array)]
    except KeyError:
        return _BY_TYPE.setdefault(type(array), find_kind(array))


def one_of(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"


def check_dtype(array: Any, name: str, dtypes: Sequence[str], wanted: str = "") -> str:
    """Returns the name of the array's type. `wanted` adds to the message."""
    is_array = hasattr(array, "shape") and hasattr(array, "dtype")
    found = kind_of(array).dtype_name(array.dtype) if is_array else type(array).__name__
    if not is_array or found not in dtypes:
        raise TypeError(f"{name} is {found}, but must be an array of {one_of(dtypes)}{wanted}")
    return found
