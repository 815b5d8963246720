from collections.abc import Callable, Sequence
from typing import Any

version: str
max_expression_length: int
formats: list[tuple[str, str, int, bool, str, int, str, bool]]

def share_compiling_with(command: str, /) -> None: ...
def expression_steps(
    text: str, names: Sequence[str], gated: bool, /
) -> list[tuple[str, list[int], float]]: ...
def load_whole_menus() -> None: ...
def is_tuned(device_name: str, compute_capability: int, /) -> bool: ...

class Operation:
    def __init__(
        self, name: str, names: Sequence[str], arrays: int, quantized: type, epilogue: type, /
    ) -> None: ...
    # The results, or None if `admits` says no to the call's arrays.
    def run(
        self, kind: Any, arguments: tuple[Any, ...], admits: Callable[[list[Any]], bool] | None, /
    ) -> list[Any] | None: ...
    # Each array is a shape, strides and a type's name. Gives each result's type, and whether its
    # channels are last.
    def check(self, arguments: tuple[Any, ...], /) -> list[tuple[str, bool]]: ...

# Tells when the graph that an array's stream is capturing can no longer run.
class GraphWatch:
    def __init__(self, kind: Any, like: Any, /) -> None: ...
    def ended(self) -> bool: ...
