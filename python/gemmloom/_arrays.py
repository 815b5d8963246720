"""What DLPack leaves to each framework: making arrays, and naming types and streams."""

import sys
import threading
from collections import deque
from typing import Any, ClassVar

from gemmloom import _native
from gemmloom._calls import Arguments, Call, Coding, Operation, Result, shape_of
from gemmloom._formats import FORMATS
from gemmloom._shapes import check_out_shape
from gemmloom._torch_support import require_supported_torch


class Arrays:
    """Arrays that follow the array API standard. Subclasses serve the frameworks that we know."""

    quantized_result = "float32"  # the default type of a product of codes
    allocates_for_graphs = False  # what it frees in a capture stays the graph's

    def product(
        self,
        a: Any,
        b: Any,
        c: Any,
        out: Any,
        out_dtype: Any,
        alpha: float,
        beta: float,
        linear: bool,
        precision: str,
        config: str | None,
        batch_invariant: bool,
        max_sms: int | None,
    ) -> Any:
        """With `linear`, `b` is a weight of N x K and `c` is its bias."""
        dtype = None if out_dtype is None else self.dtype_name(out_dtype)
        options = precision, config, batch_invariant, max_sms
        return _native.product(self, (a, b, c, out, dtype, alpha, beta, linear, *options))

    def fused(self, call: Call) -> Any:
        """Returns the result or, if that is quantised, its data and its scales."""
        if call.d_coding is None:
            return _native.product(self, call)
        n = shape_of(call.b, call.b_coding)[0]
        shape = (*shape_of(call.a, call.a_coding)[:-1], n if call.gate is None else n // 2)
        data, scale = self.empty_codes(call.a, shape, call.d_coding)
        _native.product(self, call._replace(out=data, d_coding=Coding(scale, *call.d_coding[1:])))
        return [data, scale]

    def operate(self, operation: Operation, call: Arguments, out: Any = None) -> list[Any]:
        """Returns the results or, for a quantised one, its data and its scales."""
        if out is None:
            results = self.empty_results(operation, call)
        else:
            check_out_shape(out, operation.describe(self, call)[0].shape)
            results = [out]
        if out is None:
            call = {**call, "new_result": True}
        call = {**call, "out": results if "factors" in operation.arrays.values() else results[0]}
        if call.get("out_coding") is not None:
            call["out_coding"] = Coding(results[1], *call["out_coding"][1:])
        getattr(_native, operation.name)(self, call)
        return results

    def empty_results(self, operation: Operation, call: Arguments) -> list[Any]:
        results = operation.describe(self, call)
        like = operation.inputs(call)[0][1]
        if call.get("out_coding") is not None:
            return self.empty_codes(like, tuple(results[0].shape), call["out_coding"])
        return [self.empty_result(like, result) for result in results]

    def empty_result(self, like: Any, result: Result) -> Any:
        shape = tuple(result.shape)
        if not result.channels_last:
            return self.empty(like, shape, result.dtype)
        memory = self.empty(like, (shape[0], *shape[2:], shape[1]), result.dtype)
        return self.library(like).moveaxis(memory, -1, 1)

    def strides(self, array: Any) -> tuple[int, ...] | None:
        """In any unit, or None if the framework hides them."""
        return getattr(array, "strides", None)

    def quantize(self, x: Any, coding: Coding, rule: str, scale_dtype: str) -> Any:
        """Returns the data and, unless `coding` has them, the scales."""
        made = self.empty_codes(x, tuple(x.shape), coding, scale_dtype)
        if coding.scale is None:
            coding = Coding(made[1], *coding[1:])
        _native.quantize(self, x, made[0], coding, rule)
        return made

    def dequantize(self, data: Any, coding: Coding, dtype: str) -> Any:
        values = self.empty(data, coding.stored_shape(data), dtype)
        _native.dequantize(self, data, coding, values)
        return values

    def preshuffle(
        self, data: Any, coding: Coding, dtype: str, format: str | None, gate: str | None, out: Any
    ) -> Any:
        return _native.preshuffle(self, data, coding, dtype, format, gate, out)

    def empty_codes(
        self, like: Any, shape: tuple[int, ...], coding: Coding, scale_dtype: str | None = None
    ) -> list[Any]:
        """Memory for the data and, unless `coding` has them, for the scales."""
        format = FORMATS[coding.format]
        stored = (*shape[:-1], (shape[-1] + 1) // 2) if format.in_pairs else shape
        data = self.empty(like, stored, self.storage_of(format.dtypes[0]))
        if coding.scale is not None:
            return [data]
        return [data, self.empty(like, coding.grid(shape), scale_dtype or format.scale_dtypes[0])]

    def storage_of(self, dtype: str) -> str:
        return "uint8" if dtype.startswith("float8") else dtype

    def narrowed(self, like: Any, dtype: str) -> str:
        """The type that automatic mixed precision puts in the place of `dtype`."""
        return dtype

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

    def copy(self, array: Any) -> Any:
        return self.compact(array)

    def assign(self, array: Any, values: Any) -> None:
        array[...] = values

    def was_freed(self, array: Any) -> bool:
        return False

    def dtype_name(self, dtype: Any) -> str:
        return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        namespace = self.library(like)
        return namespace.empty(shape, dtype=getattr(namespace, dtype), device=like.device)

    def compact(self, array: Any) -> Any:
        """A copy that is packed in memory."""
        return array.__array_namespace__().asarray(array, copy=True)

    def stream(self, like: Any) -> int | None:
        """The current stream of the array's GPU. With None, a call waits for its own work."""
        return None


class NumpyArrays(Arrays):
    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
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

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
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
    def product(self, a: Any, b: Any, c: Any, out: Any, *rest: Any) -> Any:
        self._check(out, a, b, c)
        return super().product(a, b, c, out, *rest)

    def fused(self, call: Call) -> Any:
        self._check(call.out, *call.inputs())
        return super().fused(call)

    def operate(self, operation: Operation, call: Arguments, out: Any = None) -> list[Any]:
        self._check(out, *[array for _, array in operation.inputs(call)])
        return super().operate(operation, call)

    def quantize(self, x: Any, *rest: Any) -> Any:
        self._check(None, x)
        return super().quantize(x, *rest)

    def assign(self, array: Any, values: Any) -> None:
        self._check(array)

    def preshuffle(self, data: Any, *rest: Any) -> Any:
        self._check(rest[-1], data)
        return super().preshuffle(data, *rest)

    def _check(self, out: Any, *inputs: Any) -> None:
        if out is not None:
            raise ValueError("out is read-only, as every JAX array is")
        if any(isinstance(array, sys.modules["jax"].core.Tracer) for array in inputs):
            raise TypeError("gemmloom needs arrays that have memory, so JAX cannot trace it")


_KINDS: dict[type, Arrays] = {}


def _find_kind(array: Any) -> Arrays:
    def belongs_to(package: str, name: str) -> bool:
        return isinstance(array, getattr(sys.modules.get(package), name, ()))

    if belongs_to("torch", "Tensor"):
        require_supported_torch()
        from gemmloom._torch_arrays import TorchArrays

        return TorchArrays()
    if belongs_to("numpy", "ndarray"):
        return NumpyArrays()
    if belongs_to("cupy", "ndarray"):
        return CupyArrays()
    return JaxArrays() if belongs_to("jax", "Array") else Arrays()


def kind_of(array: Any) -> Arrays:
    try:
        return _KINDS[type(array)]
    except KeyError:
        pass
    return _KINDS.setdefault(type(array), _find_kind(array))


# torch.compile traces this instead. It would guard on the cache, and so compile again when that
# changed, and it refuses to fill the cache inside a checkpoint.
kind_of._torchdynamo_inline = _find_kind  # type: ignore[attr-defined]
