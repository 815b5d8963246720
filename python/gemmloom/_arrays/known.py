"""NumPy, CuPy and JAX."""

import sys
import threading
from collections import deque
from typing import Any, ClassVar

from gemmloom import _native
from gemmloom._arrays import Arrays, register


class NumpyArrays(Arrays):
    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype in ("bfloat16", "float8_e8m0fnu"):
            raise TypeError(f"out_dtype cannot be {dtype}, which NumPy lacks")
        return sys.modules["numpy"].empty(shape, dtype)

    def library(self, like: Any) -> Any:
        return sys.modules["numpy"]

    def scalar(self, like: Any, value: float) -> Any:
        return self.library(like).full((), value, "float32")

    def compact(self, array: Any) -> Any:
        return array.copy()


class CupyArrays(Arrays):
    """CuPy's pool knows nothing of graphs, so what we make in a capture is held as long as they."""

    _held: ClassVar[deque[tuple[_native.GraphWatch, Any]]] = deque()
    _holding = threading.Lock()

    def _hold(self, array: Any) -> Any:
        # Each call looks at one living graph, so that none pays for all.
        with self._holding:
            while self._held and self._held[0][0].ended():
                self._held.popleft()
            self._held.rotate(-1)
        if sys.modules["cupy"].cuda.get_current_stream(array.device.id).is_capturing():
            self._held.append((_native.GraphWatch(self, array), array))
        return array

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return self._hold(sys.modules["cupy"].empty(shape, dtype))

    def library(self, like: Any) -> Any:
        return sys.modules["cupy"]

    def scalar(self, like: Any, value: float) -> Any:
        with like.device:
            return self._hold(self.library(like).full((), value, "float32"))

    def cast(self, array: Any, dtype: str) -> Any:
        return self._hold(super().cast(array, dtype))

    def clamped(self, array: Any, least: int, most: int) -> Any:
        return self._hold(super().clamped(array, least, most))

    def compact(self, array: Any) -> Any:
        return self._hold(array.copy())

    def stream(self, like: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(like.device.id).ptr)


class JaxArrays(Arrays):
    def run(self, op: Any, arguments: tuple[Any, ...]) -> Any:
        call = dict(zip(op.names, arguments, strict=True))
        if call.get("out") is not None:
            self.assign(call["out"], None)
        if any(isinstance(array, sys.modules["jax"].core.Tracer) for _, array in op.inputs(call)):
            raise TypeError("gemmloom needs arrays that have memory, so JAX cannot trace it")
        return super().run(op, arguments)

    def assign(self, array: Any, values: Any) -> None:
        raise ValueError("out is read-only, as every JAX array is")


register("jax", "Array", JaxArrays())
register("cupy", "ndarray", CupyArrays())
register("numpy", "ndarray", NumpyArrays())
