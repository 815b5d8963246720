"""Where gemmloom is faster than PyTorch's own kernels. Everywhere else, a model keeps those."""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from gemmloom import _native
from gemmloom.torch import _compat

FLOATS = torch.bfloat16, torch.float16, torch.float32, torch.float64
# cuBLAS is level or ahead in float32 and float64, and in tf32 level in the layout of a layer.
FASTER_TYPES = FLOATS[:2]
# Multiply-adds in gate_up. With fewer, an eager step waits for the host, and ours waits longer.
_LEAST_EAGER_WORK = 2**37
# Other subclasses, such as quantised weights, work by intercepting PyTorch's own operators.
_DENSE_TYPES = ("Parameter", "Tensor", "DTensor", "FakeTensor", "FunctionalTensor")


@cache
def _is_tuned_gpu(index: int) -> bool:
    if not torch.cuda.is_available():  # the tensor is a fake one
        return False
    major, minor = torch.cuda.get_device_capability(index)
    return _native.is_tuned(torch.cuda.get_device_name(index), 10 * major + minor)


@_compat.constant
def is_tuned(device: torch.device) -> bool:
    if device.type == "cuda":
        return _is_tuned_gpu(device.index)
    return device.type == "cpu" and os.environ.get("GEMMLOOM_EMULATE") == "1"


def is_faster(factor: Tensor) -> bool:
    if factor.dtype not in FASTER_TYPES:
        return False
    return (
        _is_tuned_gpu(factor.get_device())
        if factor.is_cuda and not is_dynamo_compiling()
        else is_tuned(factor.device)
    )


def is_dense(weight: Any) -> bool:
    return bool(
        type(weight).__name__ in _DENSE_TYPES
        and weight.layout == torch.strided
        and weight.dtype in FLOATS
    )


def needs_gradient(*tensors: Tensor | None) -> bool:
    return is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def is_trained(x: Any) -> bool:
    """The quickest sign that a call is PyTorch's."""
    return type(x) is Tensor and x.requires_grad and is_grad_enabled()


def is_inference(x: Tensor, *others: Tensor | None) -> bool:
    """Autograd and autocast cost our operators more host time than PyTorch's, which are in C++."""
    if needs_gradient(x, *others):
        return False
    return not (_compat.any_autocast() and torch.is_autocast_enabled(x.device.type))


def product_type(x: Tensor) -> torch.dtype:
    """The type in which it is multiplied, under any autocast."""
    is_cast = x.dtype in FLOATS[:3] and x.device.type in ("cpu", "cuda")
    if is_cast and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return x.dtype


def takes(options: dict[str, Any], x: Any, weight: Any, *others: Tensor | None) -> bool:
    """Whether a swapped module calls gemmloom. It must, to honour any options."""
    if not isinstance(x, Tensor) or x.is_nested or not is_dense(x) or not is_dense(weight):
        return False
    return bool(options) or (
        is_faster(x) and x.dtype == weight.dtype and is_inference(x, weight, *others)
    )


def trains_faster(x: Any, choices: int, weight: Any, *others: Tensor | None) -> bool:
    """Whether experts that need a gradient gain by `moe`."""
    return (
        type(x) is Tensor
        and not x.is_nested
        and needs_gradient(x, weight, *others)
        and product_type(x) == product_type(weight) in FASTER_TYPES
        and is_tuned(x.device)
        and (is_dynamo_compiling() or choices * weight.shape[1:].numel() >= _LEAST_EAGER_WORK)
    )
