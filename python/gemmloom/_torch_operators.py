"""Registers torch.ops.gemmloom.

Exported programs hold these schemas, so they may only grow: a new tensor goes just before the `*`,
and a new option last, each with a default.
"""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from gemmloom._torch_autograd import differentiate
from gemmloom._torch_checks import default_result, result_of
from gemmloom._torch_kernel import compute

DEVICE_KEYS = {"cpu": "CPU", "cuda": "CUDA"}

_OPTIONS = (
    "ScalarType? out_dtype=None, str precision='exact', str? config=None, "
    "bool batch_invariant=False, int? max_sms=None"
)
LIBRARY: Any = torch.library.Library("gemmloom", "DEF")  # type: ignore[no-untyped-call]
_AUTOCAST_KEYS = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)


def register_sharding_if_used() -> None:
    """DTensor is slow to import, so its rules wait until the program has imported it."""
    if "torch.distributed.tensor" in sys.modules:
        import gemmloom._torch_sharding  # noqa: F401


def _fake(linear: bool, a: Tensor, b: Tensor, c: Tensor | None = None, **options: Any) -> Tensor:
    shape = result_of(a, b, c, linear, options)
    return a.new_empty(shape, dtype=options.get("out_dtype") or default_result(a))


def _autograd(operator: Any, linear: bool, keys: Any, *tensors: Any, **options: Any) -> Any:
    if keys.has(DispatchKey.Python):  # a caller of torch.ops may have brought a DTensor
        register_sharding_if_used()
    return differentiate(operator, linear, keys, options, *tensors)


def autocasts(tensor: Tensor) -> bool:
    if not torch._C._is_any_autocast_enabled():  # far quicker to ask
        return False
    device = tensor.device.type
    return device in DEVICE_KEYS and torch.is_autocast_enabled(device)


def cast_for_autocast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(dtype)


def _autocast(
    operator: Any, device: str, a: Tensor, b: Tensor, c: Tensor | None = None, **options: Any
) -> Any:
    cast, narrow = cast_for_autocast, torch.get_autocast_dtype(device)
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS):
        result = options.get("out_dtype") or narrow
        return operator(cast(a, narrow), cast(b, narrow), cast(c, result), **options)


def _define(name: str, arguments: str, linear: bool) -> Any:
    schema = f"{name}({arguments}, {_OPTIONS}) -> Tensor"
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.gemmloom, name).default
    torch.library.register_fake(operator, partial(_fake, linear), lib=LIBRARY)
    LIBRARY.impl(name, partial(_autograd, operator, linear), "Autograd", with_keyset=True)
    for device, key in DEVICE_KEYS.items():
        LIBRARY.impl(name, partial(compute, linear), key)
        LIBRARY.impl(name, partial(_autocast, operator, device), f"Autocast{key}")
    return operator


MATMUL = _define(
    "matmul", "Tensor a, Tensor b, Tensor? c=None, *, float alpha=1., float beta=0.", linear=False
)
LINEAR = _define("linear", "Tensor x, Tensor weight, Tensor? bias=None, *", linear=True)
