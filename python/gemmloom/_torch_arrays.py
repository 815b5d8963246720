"""Torch tensors: plain eager calls go straight to the kernels, and the rest to the operators."""

from typing import Any

import torch
from torch import is_grad_enabled
from torch._C import _increment_version, _is_torch_function_mode_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from gemmloom import _native, _torch_operators
from gemmloom._torch_checks import (
    check_options,
    check_out,
    check_tensor,
    checked_dtype,
    names_of,
    result_of,
)
from gemmloom._torch_fused import TorchFused
from gemmloom._torch_gate import GATES, PLAIN_TYPES, has_memory, start_together
from gemmloom._torch_kernel import MEMORY, RESULT_NAMES
from gemmloom._torch_operators import autocasts


class TorchArrays(TorchFused):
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
        # One function, since each further call would add to the host time of every product.
        # Dynamo must meet its own test first: it cannot trace the others.
        if not (
            is_dynamo_compiling()
            or _is_torch_function_mode_enabled()
            or forward_ad._current_level >= 0
        ):
            tensors: tuple[Any, ...]
            if out is None:
                given, tensors = (0, (a, b)) if c is None else (1, (a, b, c))
            else:  # a guard never passes a tensor that comes twice
                given, tensors = (2, (a, b, out)) if c is None or c is out else (3, (a, b, c, out))
            gate = GATES[is_grad_enabled()][given]
            if gate.is_like_before(*tensors) or gate.admits(tensors):
                dtype = None if out_dtype is None else RESULT_NAMES[checked_dtype(out_dtype)]
                call = (
                    a, b, c, out, dtype, alpha, beta, linear,
                    precision, config, batch_invariant, max_sms,
                )  # fmt: skip
                try:
                    result = _native.product(MEMORY, call)
                except (TypeError, ValueError):
                    # Tensors with no memory are rare, so they are looked for only now.
                    if all(map(has_memory, tensors)):
                        raise
                else:
                    if out is not None:
                        _increment_version((out,))
                    return result

        options: dict[str, Any] = {
            "out_dtype": None if out_dtype is None else checked_dtype(out_dtype),
            "precision": precision,
            "config": config,
            "batch_invariant": batch_invariant,
            "max_sms": max_sms,
        }
        if not linear:
            options.update(alpha=alpha, beta=beta)
        return _dispatch(a, b, c, out, linear, options)


def _dispatch(a: Any, b: Any, c: Any, out: Any, linear: bool, options: dict[str, Any]) -> Any:
    for index, (name, tensor) in enumerate(zip(names_of(linear), (a, b, c, out), strict=True)):
        if tensor is not None or index < 2:
            check_tensor(tensor, name)
    check_options(options)
    if type(a) not in PLAIN_TYPES or type(b) not in PLAIN_TYPES:
        _torch_operators.register_sharding_if_used()
    operator = _torch_operators.LINEAR if linear else _torch_operators.MATMUL
    if out is None:
        # Dynamo wraps an operator's errors in its own, but lets those of traced code through.
        if is_dynamo_compiling():
            result_of(a, b, c, linear, options, check_types=not autocasts(a))
        return operator(a, b, c, **options)

    if is_grad_enabled() and any(t is not None and t.requires_grad for t in (a, b, c, out)):
        raise RuntimeError("out does not support autograd, but an argument requires a gradient")
    check_out(a, b, c, out, linear, options)
    if not is_dynamo_compiling():
        for name, factor in zip(names_of(linear), (a, b), strict=False):
            if start_together(out, factor):
                raise ValueError(f"out overlaps {name}: give out memory of its own")
    options["out_dtype"] = out.dtype
    if not autocasts(a):
        return out.copy_(operator(a, b, c, **options))
    with torch.autocast(a.device.type, enabled=False):  # as for PyTorch's own out=
        return out.copy_(operator(a, b, c, **options))
