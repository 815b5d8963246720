"""Fused and quantised calls on torch tensors: eager ones go straight to the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _increment_version, _is_torch_function_mode_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from gemmloom import _torch_fused_operators as operators
from gemmloom import _torch_operations, _torch_unfused
from gemmloom._calls import Arguments, Call, Coding, Operation
from gemmloom._torch_checks import (
    check_destination,
    check_options,
    check_tensor,
    checked_dtype,
    named_inputs,
    result_of_fused,
)
from gemmloom._torch_gate import PLAIN_TYPES, gate_for, has_memory, start_together
from gemmloom._torch_kernel import DTYPE_NAMES, MEMORY, TorchMemory
from gemmloom._torch_operators import autocasts, cast_for_autocast, register_sharding_if_used


def _directly(tensors: Sequence[Any], may_cast: bool, run: Callable[..., Any], *given: Any) -> Any:
    """The result of `run`, or None if the call must go through the dispatcher."""
    if is_dynamo_compiling() or _is_torch_function_mode_enabled() or forward_ad._current_level >= 0:
        return None
    gate = gate_for(is_grad_enabled(), not may_cast, len(tensors))
    if not (gate.is_like_before(*tensors) or gate.admits(tensors)):
        return None
    try:
        return run(*given)
    except (TypeError, ValueError):
        if all(map(has_memory, tensors)):
            raise
        return None


def _parts(array: Tensor, name: str, coding: Coding) -> dict[str, Any]:
    parts = zip((name, *Coding._fields[:3]), (array, *coding[:3]), strict=True)
    return {name: part for name, part in parts if part is not None}


def _check_tensors(tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        check_tensor(tensor, name)


class TorchFused(TorchMemory):
    quantized_result = "bfloat16"

    def narrowed(self, like: Any, dtype: str) -> str:
        if dtype == "float64" or not autocasts(like):
            return dtype
        return DTYPE_NAMES[torch.get_autocast_dtype(like.device.type)]

    def fused(self, call: Call) -> Any:
        tensors, out = call.inputs(), call.out
        if out is not None and out is not call.c and out is not call.residual:
            tensors.append(out)  # a guard never passes a tensor that comes twice
        result = _directly(tensors, out is None, MEMORY.fused, call)
        if result is None:
            return _dispatch(call)
        if out is not None:
            _increment_version((out,))
        return result

    def operate(self, operation: Operation, call: Arguments, out: Any = None) -> list[Any]:
        tensors = [tensor for _, tensor in operation.inputs(call)]
        if out is not None and out is not call.get("c") and out is not call.get("residual"):
            tensors.append(out)
        results: list[Any] | None = _directly(
            tensors, out is None, MEMORY.operate, operation, call, out
        )
        if results is None:
            return _torch_operations.dispatch(operation, call, out)
        if out is not None:
            _increment_version((out,))
        return results

    def quantize(self, x: Any, coding: Coding, rule: str, scale_dtype: str) -> Any:
        tensors = (x,) if coding.scale is None else (x, coding.scale)
        result = _directly(tensors, False, MEMORY.quantize, x, coding, rule, scale_dtype)
        if result is not None:
            return result
        _check_tensors(_parts(x, "x", coding))
        return operators.quantize(x, coding, rule, scale_dtype)

    def dequantize(self, data: Any, coding: Coding, dtype: str) -> Any:
        parts = _parts(data, "data", coding)
        result = _directly(list(parts.values()), False, MEMORY.dequantize, data, coding, dtype)
        if result is not None:
            return result
        _check_tensors(parts)
        return operators.dequantize(data, coding, dtype)


def _dispatch(call: Call) -> Any:
    for name, tensor in named_inputs(call):
        check_tensor(tensor, name)
    check_options(call._asdict())
    if call.out_dtype is not None:
        checked_dtype(call.out_dtype)
    out = call.out
    if out is None:
        return _product(_narrowed(call) if autocasts(call.a) else call)

    check_tensor(out, "out")
    if is_grad_enabled() and any(tensor.requires_grad for tensor in (*call.inputs(), out)):
        raise RuntimeError("out does not support autograd, but an argument requires a gradient")
    asked = None if call.out_dtype is None else checked_dtype(call.out_dtype)
    if out.dtype not in DTYPE_NAMES or asked not in (None, out.dtype):
        raise TypeError(f"out is {out.dtype}, but must be {asked or 'a float of 16 bits or more'}")
    call = call._replace(out=None, out_dtype=DTYPE_NAMES[out.dtype])
    factors = named_inputs(call)[:2]
    check_destination(out, result_of_fused(call)[0], call.a, factors[0][0])
    if not is_dynamo_compiling():
        for name, factor in factors:
            if start_together(out, factor):
                raise ValueError(f"out overlaps {name}: give out memory of its own")
    if not autocasts(call.a):
        return out.copy_(_product(call))
    with torch.autocast(call.a.device.type, enabled=False):  # as for PyTorch's own out=
        return out.copy_(_product(call))


def _narrowed(call: Call) -> Call:
    result = narrow = torch.get_autocast_dtype(call.a.device.type)
    if call.d_coding is not None:
        result = torch.bfloat16
    elif call.out_dtype is not None:
        result = checked_dtype(call.out_dtype)
    return call._replace(
        a=cast_for_autocast(call.a, narrow) if call.a_coding is None else call.a,
        b=cast_for_autocast(call.b, narrow) if call.b_coding is None else call.b,
        c=cast_for_autocast(call.c, result),
        bias=cast_for_autocast(call.bias, result),
        residual=cast_for_autocast(call.residual, result),
    )


def _product(call: Call) -> Any:
    # DTensor and vmap have rules for the plain operators alone.
    sharded = any(type(t) not in PLAIN_TYPES and hasattr(t, "placements") for t in call.inputs())
    if sharded:
        register_sharding_if_used()
        if not _torch_unfused.is_dense(call):
            raise TypeError("a DTensor cannot meet a Quantized or an Epilogue: pass local shards")
    if _torch_unfused.is_dense(call) and (sharded or torch._C._are_functorch_transforms_active()):
        return _torch_unfused.unfused(call, operators.fused, operators.dequantize)
    # Dynamo wraps an operator's errors in its own, but lets those of traced code through.
    if is_dynamo_compiling():
        result_of_fused(call)
    return operators.fused(call)
