"""Derivatives. A call is a product, linear in both its factors, that PyTorch's operations finish.

The factors' gradients are such products too, so derivatives nest. A backward pass needs the sums
from before the activation, so they are stored in any case.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from gemmloom._epilogue import Epilogue
from gemmloom._ops.op import Call, Op, Rules, Shape, arrays_in, mapped, scaled
from gemmloom._quantized import Quantized
from gemmloom.torch import _compat
from gemmloom.torch._operators import operator_for

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
_FINISHING = ("bias", "gate", "activation", "residual")
# A gradient has the factors' type. `config` suits the forward product alone.
_FORWARD_ONLY = (*_FINISHING, "c", "beta", "out_dtype", "config", "linear")


def is_differentiated(tensor: Any) -> bool:
    if not isinstance(tensor, Tensor):
        return False
    return (tensor.requires_grad and torch.is_grad_enabled()) or _compat.has_tangent(tensor)


def _refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"{what} has no gradient, but an argument requires one: detach it, or use torch.no_grad()"
    )


def _summand(call: Call) -> str:
    """The addend that the kernel adds, even where a gradient is needed."""
    return "bias" if call.get("linear") else "c"


def _rules_for(op: Op, call: Call) -> Rules:
    if op.rules is None:
        _refuse(op.name)
    a, b = (call[name] for name in op.factors)
    for factor in (a, b):
        if type(factor) is Quantized and any(map(is_differentiated, arrays_in(factor, False))):
            _refuse("a Quantized")
    if type(call.get("activation")) is Epilogue:
        _refuse("an Epilogue")
    if call.get("out_format") is not None:
        _refuse("out_format")
    if call.get("input_format") is not None and any(map(is_differentiated, (a, b))):
        _refuse("input_format")
    if type(a) is Quantized and is_differentiated(b):
        _refuse("a factor to the right of a Quantized")
    if type(b) is Quantized and b._coding.preshuffled and is_differentiated(a):
        _refuse("a product with a preshuffled weight")
    return op.rules


def differentiate(op: Op, call: Call, below: Callable[[], Tensor]) -> Tensor:
    """`below` runs the call with no autograd."""
    rules = _rules_for(op, call)
    if any(call.get(name) is not None and name != _summand(call) for name in _FINISHING):
        return in_steps(op, call)
    a, b = (call[name] for name in op.factors)
    arguments = _Sums(op, call), rules, a, b, call.get(_summand(call))
    result: Tensor = _compat.record(_Bilinear, below, *arguments)
    return result


def in_steps(op: Op, call: Call) -> Tensor:
    """Steps that autograd, torch.func and DTensor each know."""
    rules = _rules_for(op, call)
    bare = op.call_from(call | {name: None for name in _FINISHING if name != _summand(call)})
    result: Tensor = operator_for(op, bare)(bare)[0]
    if call.get("bias") is not None and _summand(call) != "bias":
        result = rules.add_bias(_Sums(op, call), result, call["bias"])
    up = None
    if call.get("gate") == "halves":
        result, up = result.chunk(2, -1)
    elif call.get("gate") == "interleaved":
        result, up = torch.unflatten(result, -1, (-1, 2)).unbind(-1)
    if call.get("activation") is not None:
        result = ACTIVATIONS[call["activation"]](result)
    if up is not None:
        result = result * up
    if call.get("residual") is not None:
        result = result + call["residual"]
    return result if rules.mask is None else result.where(rules.mask(call, result), 0)


class _Sums:
    """It keeps no factor: autograd does, and only those that it needs."""

    def __init__(self, op: Op, call: Call) -> None:
        a, b = (call[name] for name in op.factors)
        self.op = op
        self.call = {
            name: value
            for name, value in call.items()
            if name not in (*op.factors, *_FINISHING, "c")
        }
        self.shapes: list[Shape] = [a.shape, b.shape]
        self.by_columns = (
            isinstance(b, Tensor) and b.dim() > 1 and b.stride(-2) == 1 and b.stride(-1) != 1
        )

    def run(self, op: Op, **arguments: Any) -> Any:
        kept = {name: value for name, value in self.call.items() if name not in _FORWARD_ONLY}
        call = op.call_from(kept | {"input_format": None} | arguments)
        return operator_for(op, call)(call)[0]


class _Bilinear(_compat.Derivative):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, below: Any, sums: _Sums, rules: Rules, a: Any, b: Any, c: Any) -> Any:
        def kept(factor: Any, other: Any) -> Any:  # so a frozen layer keeps no activations
            return (
                factor
                if isinstance(factor, Tensor) and isinstance(other, Tensor) and other.requires_grad
                else None
            )

        # A Quantized weight is decoded only while the backward pass needs it.
        codes = arrays_in(b, False) if type(b) is Quantized else []
        ctx.save_for_backward(kept(a, b), kept(b, a), *codes)
        ctx.save_for_forward(*[x if isinstance(x, Tensor) else None for x in (a, b)], *codes)
        ctx.set_materialize_grads(False)
        ctx.sums, ctx.rules, ctx.c_shape = sums, rules, None if c is None else c.shape
        ctx.outline = mapped(b, lambda _: True) if codes else None
        ctx.beta = 1 if sums.call.get("linear") else sums.call.get("beta")
        ctx.dtype = getattr(a, "dtype", None)
        result = below()
        ctx.shape = result.shape
        return result

    @staticmethod
    def _factors(ctx: Any) -> tuple[Any, Any]:
        a, b, *codes = ctx.saved_tensors
        return a, mapped(ctx.outline, lambda _: codes.pop(0)) if codes else b

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        grads: list[Tensor | None] = [None] * 6
        a, b = _Bilinear._factors(ctx)
        for place, rule, other in zip((3, 4), ctx.rules.factors, (b, a), strict=True):
            if grad is not None and ctx.needs_input_grad[place]:
                values = other.dequantize(ctx.dtype) if type(other) is Quantized else other
                grads[place] = rule(ctx.sums, grad.to(ctx.dtype), values)
        if grad is not None and ctx.needs_input_grad[5]:
            grads[5] = scaled(grad.sum_to_size(ctx.c_shape), ctx.beta)
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        # An outer torch.func.jvp must see these products. This level must not.
        a, b = (_compat.primal(x) if isinstance(x, Tensor) else x for x in _Bilinear._factors(ctx))
        (da, db, dc), op = tangents[3:], ctx.sums.op
        kept = {name: ctx.sums.call.get(name) for name in ("out_dtype", "linear")}
        with _compat.with_tangents():
            pairs = [(x, y) for x, y in ((da, b), (a, db)) if x is not None and y is not None]
            terms = [
                ctx.sums.run(op, **kept, **dict(zip(op.factors, pair, strict=True)))
                for pair in pairs
            ]
            if dc is not None:
                terms.append(scaled(dc, ctx.beta).expand(ctx.shape).clone())
            return sum(terms[1:], terms[0])  # type: ignore[no-any-return]
