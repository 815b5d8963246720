"""A user's own activation."""

from collections.abc import Sequence
from typing import Any, final

from gemmloom._arrays import kind_of

MAX_TENSORS = 8


@final
class Epilogue:
    """An expression to pass as an `activation`, such as `Epilogue("tanh(acc / t) * t", t=30)`.

    It sees the float `acc`, or with a gate `gate` and `up`, and each tensor's element by the
    tensor's name. A tensor is a number, or an array of bfloat16, float16 or float32 that
    broadcasts to the result. At first use, a mistake raises ValueError, with its place.
    """

    def __init__(self, expression: str, /, **tensors: Any) -> None:
        if not isinstance(expression, str):
            raise TypeError(f"expression must be a string, not {type(expression).__name__}")
        if not expression.strip():
            raise ValueError("expression is empty")
        if len(tensors) > MAX_TENSORS:
            raise ValueError(f"the epilogue has {len(tensors)} tensors, and can have {MAX_TENSORS}")
        for name, tensor in tensors.items():
            if tensor is None:
                raise TypeError(f"{name} must be an array or a number, not None")
        self._expression = expression
        self._names = tuple(tensors.keys())
        self._tensors = tuple(tensors.values())

    @property
    def _parts(self) -> tuple[str, tuple[str, ...], tuple[Any, ...]]:
        return self._expression, self._names, self._tensors

    def _with(self, tensors: Sequence[Any]) -> "Epilogue":
        return Epilogue(self._expression, **dict(zip(self._names, tensors, strict=True)))

    def _beside(self, like: Any) -> "Epilogue":
        """Its numbers become arrays on the device of `like`."""
        if not any(isinstance(x, (int, float)) for x in self._tensors):
            return self
        scalar = kind_of(like).scalar
        return self._with(
            [scalar(like, x) if isinstance(x, (int, float)) else x for x in self._tensors]
        )

    def __repr__(self) -> str:
        return f"Epilogue({self._expression!r}{''.join(f', {name}=...' for name in self._names)})"
