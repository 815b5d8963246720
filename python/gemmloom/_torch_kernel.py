"""The operators' kernel: the native product, on tensors that PyTorch has finished with."""

from typing import Any

import torch
from torch import Tensor

from gemmloom import _native
from gemmloom._arrays import Arrays
from gemmloom._calls import Result
from gemmloom._formats import FORMATS

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name) for name in ("bfloat16", "float16", "float32", "float64")
}
DTYPE_NAMES: dict[torch.dtype, str] = {dtype: name for name, dtype in DTYPES.items()}
RESULT_NAMES = DTYPE_NAMES | {torch.int32: "int32"}
_STORED = (
    DTYPES
    | {"int32": torch.int32}
    | {
        name: getattr(torch, name)
        for format in FORMATS.values()
        for name in (format.dtypes[0], *format.scale_dtypes)
        if hasattr(torch, name)
    }
)


class TorchMemory(Arrays):
    allocates_for_graphs = True

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return like.new_empty(shape, dtype=_STORED[dtype])

    def empty_result(self, like: Any, result: Result) -> Any:
        if not result.channels_last:
            return super().empty_result(like, result)
        # Not a view, which autograd would not let the next layer change in place.
        order = [0, *range(2, len(result.shape)), 1]
        dtype = DTYPES[result.dtype]
        return torch.empty_permuted(result.shape, order, dtype=dtype, device=like.device)

    def strides(self, array: Any) -> Any:
        return array.stride()

    def storage_of(self, dtype: str) -> str:
        return dtype

    def library(self, like: Any) -> Any:
        return torch

    def scalar(self, like: Any, value: float) -> Any:
        return torch.full((), value, dtype=torch.float32, device=like.device)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def dtype_name(self, dtype: Any) -> str:
        known = isinstance(dtype, torch.dtype) and dtype in DTYPE_NAMES
        return DTYPE_NAMES[dtype] if known else str(dtype).removeprefix("torch.")

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def assign(self, array: Any, values: Any) -> None:
        with torch.no_grad():
            array.copy_(values)

    def was_freed(self, array: Any) -> bool:
        if not isinstance(array, Tensor):
            return False
        room = array.untyped_storage().nbytes()
        first = int(array.storage_offset())
        if array.is_contiguous() or array.numel() == 0:
            return array.numel() > 0 and (first + array.numel()) * array.itemsize > room
        steps = zip(array.shape, array.stride(), strict=True)
        return (
            first + sum([(size - 1) * step for size, step in steps]) + 1
        ) * array.itemsize > room

    def compact(self, array: Any) -> Any:
        return array.contiguous()


MEMORY = TorchMemory()


def compute(
    linear: bool,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 0,
    out_dtype: torch.dtype | None = None,
    precision: str = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Any:
    """The dispatcher leaves out arguments that have their defaults, so these are the schemas'."""
    dtype = None if out_dtype is None else MEMORY.dtype_name(out_dtype)
    options = precision, config, batch_invariant, max_sms
    return _native.product(MEMORY, (a, b, c, None, dtype, alpha, beta, linear, *options))
