"""A fused call as separate steps, each of which autograd, torch.func and DTensor know.

A backward pass needs the sums from before the activation, so they are stored in any case.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.nn import functional

from gemmloom._calls import Call, Coding
from gemmloom._torch_autograd import scaled
from gemmloom._torch_checks import result_of_fused
from gemmloom._torch_operators import LINEAR, MATMUL

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}

Fused = Callable[[Call], Tensor]
Dequantize = Callable[[Tensor, Coding, str], Tensor]


def is_differentiated(tensor: Any) -> bool:
    if not isinstance(tensor, Tensor):
        return False
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    level = forward_ad._current_level
    return level >= 0 and torch._unpack_dual(tensor, level)[1] is not None


def refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"{what} has no gradient, but an argument requires one: detach it, or use torch.no_grad()"
    )


def is_dense(call: Call) -> bool:
    """Whether the plain operators and PyTorch's own can do it all."""
    parts = call.expression, call.a_coding, call.b_coding, call.d_coding
    return all(part is None for part in parts)


def unfused(call: Call, fused: Fused, dequantize: Dequantize) -> Any:
    dtype = result_of_fused(call)[1]
    if is_dense(call):
        sums = _dense_sums(call, dtype)
    else:
        sums = _quantized_sums(call, fused, dequantize)
        if call.c is not None:
            sums = sums + scaled(call.c, call.beta)
    if call.bias is not None and not (call.linear and is_dense(call)):
        sums = sums + call.bias
    return finished(sums, call.gate, call.activation, call.residual)


def finished(
    sums: Tensor, gate: str | None, activation: str | None, residual: Tensor | None
) -> Tensor:
    result, up = sums, None
    if gate == "halves":
        result, up = sums.chunk(2, -1)
    elif gate == "interleaved":
        result, up = torch.unflatten(sums, -1, (-1, 2)).unbind(-1)
    if activation is not None:
        result = _ACTIVATIONS[activation](result)
    if up is not None:
        result = result * up
    return result if residual is None else result + residual


def _shared_options(call: Call) -> dict[str, Any]:
    return {name: getattr(call, name) for name in ("precision", "batch_invariant", "max_sms")}


def _dense_sums(call: Call, dtype: torch.dtype) -> Any:
    options = {"out_dtype": dtype, "config": call.config, **_shared_options(call)}
    if call.linear:
        return LINEAR(call.a, call.b, call.bias, **options)
    return MATMUL(call.a, call.b, call.c, alpha=call.alpha, beta=call.beta, **options)


def _quantized_sums(call: Call, fused: Fused, dequantize: Dequantize) -> Any:
    if call.expression is not None:
        refuse("an Epilogue")
    if call.d_coding is not None:
        refuse("out_format")
    product = call._replace(c=None, beta=0, bias=None, residual=None, activation=None, gate=None)
    if any(map(is_differentiated, product.inputs()[0 if call.a_coding is not None else 1 :])):
        refuse("a Quantized, or a factor to the right of one,")
    if not is_differentiated(call.a):
        return fused(product)
    if call.b_coding is not None and call.b_coding.preshuffled:
        refuse("a product with a preshuffled weight")
    run = below_autograd(partial(fused, product))
    with enable_single_level_autograd_function():
        return FrozenProduct.apply(call.a, product, run, dequantize)  # type: ignore[attr-defined]


def below_autograd(operator: Callable[[], Any]) -> Callable[[], Any]:
    """The forward step of a single-level function."""
    backward, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def run() -> Any:
        # A function's forward turns both modes off, but an outer torch.func transform needs them.
        with (
            torch.set_grad_enabled(backward),
            forward_ad._set_fwd_grad_enabled(forward),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return operator()

    return run


class FrozenProduct(_SingleLevelFunction):
    """Floats times a quantised B, which is decoded only while the backward pass needs it."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, call: Call, run: Callable[[], Tensor], dequantize: Dequantize
    ) -> Tensor:
        coding: Any = call.b_coding
        ctx.save_for_backward(call.b, *coding[:3])
        ctx.layout, ctx.dequantize = coding._replace(transposed=False)[3:], dequantize
        ctx.k_is_last = call.linear != coding.transposed
        ctx.options = {"alpha": call.alpha, **_shared_options(call)}
        ctx.shape, ctx.dtype = a.shape, a.dtype
        return run()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        data, *grids = ctx.saved_tensors
        b = ctx.dequantize(data, Coding(*grids, *ctx.layout), str(ctx.dtype).removeprefix("torch."))
        if len(ctx.shape) == 1:
            grad = grad.unsqueeze(-2)
        grad_a = MATMUL(grad.to(ctx.dtype), b if ctx.k_is_last else b.mT, **ctx.options)
        return grad_a.sum_to_size(ctx.shape), None, None, None

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> NoReturn:
        raise RuntimeError("a product with a Quantized has no forward-mode derivative")
