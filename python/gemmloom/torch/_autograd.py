"""Derivatives. A call is a product, linear in both its factors, and then what finishes it.

The factors' gradients are such products too, so derivatives nest. A backward pass needs the sums
from before the activation: a layer's kernel stores them too, and other calls run in steps.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from gemmloom._epilogue import Epilogue
from gemmloom._ops.grouped import MOE
from gemmloom._ops.op import Call, Op, Rules, Shape, arrays_in, mapped, scaled
from gemmloom._quantized import Quantized
from gemmloom.torch import _compat
from gemmloom.torch._finish import Finished, finished, keeping_sums
from gemmloom.torch._moe_gradient import moe_in_steps
from gemmloom.torch._operators import FINISHING, Products, operator_for


def is_differentiated(tensor: Any) -> bool:
    if not isinstance(tensor, Tensor):
        return False
    return (tensor.requires_grad and torch.is_grad_enabled()) or _compat.has_tangent(tensor)


def is_transformed(*tensors: Tensor | None) -> bool:
    """Whether torch.func or forward mode is at work."""
    return _compat.transforms_are_active() or any(
        x is not None and _compat.has_tangent(x) for x in tensors
    )


def _refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"{what} has no gradient, but an argument requires one: detach it, or use torch.no_grad()"
    )


def _summand(call: Call) -> str:
    """The addend that the kernel adds, even where a gradient is needed."""
    return "bias" if call.get("linear") else "c"


def _check(op: Op, call: Call) -> None:
    a, *weights = factors = [call[name] for name in op.factors]
    coded = [factor for factor in factors if type(factor) is Quantized]
    if any(is_differentiated(x) for factor in coded for x in arrays_in(factor, False)):
        _refuse("a Quantized")
    if type(call.get("activation")) is Epilogue and "stride" in call:
        _refuse("a convolution's Epilogue")
    for name in ("out_format", "outputs", "rows", "places", "dy_rows", "x_rows"):
        if call.get(name) is not None:
            _refuse(name)
    format = call.get("input_format")
    only_infers = format is not None and (coded or not format.startswith("fp8"))
    if only_infers and (op is MOE or any(map(is_differentiated, factors))):
        _refuse("input_format, unless it is FP8 against floats,")
    if type(a) is Quantized and (op is MOE or any(map(is_differentiated, weights))):
        _refuse("a factor to the right of a Quantized")
    if any(factor._coding.preshuffled for factor in coded) and (op is MOE or is_differentiated(a)):
        _refuse("a product with a preshuffled weight")


def _rules_for(op: Op, call: Call) -> Rules:
    if op.rules is None:
        _refuse(op.name)
    _check(op, call)
    return op.rules


def differentiate(op: Op, call: Call, below: Callable[[], Tensor]) -> Tensor:
    """`below` runs the call with no autograd."""
    if op is MOE:
        _check(op, call)
        if is_transformed(*[x for _, x in op.inputs(call)]):
            _refuse("under torch.func, or in forward mode, moe")
        options = {name: call[name] for name in op.names if name not in op.arrays}
        return moe_in_steps(call, Products(options))
    rules = _rules_for(op, call)
    if any(call.get(name) is not None and name != _summand(call) for name in FINISHING):
        fused = _fused(op, call, rules, below)
        return in_steps(op, call) if fused is None else fused
    return _bilinear(op, call, rules, below)


def _fused(op: Op, call: Call, rules: Rules, below: Callable[[], Tensor]) -> Tensor | None:
    """A layer, in one kernel. None if it must run in steps."""
    if not call.get("linear") or call["c"] is not None or len(call["b"].shape) != 2:
        return None
    if is_transformed(*[x for _, x in op.inputs(call)]):
        return None
    gate, activation = call["gate"], call["activation"]
    if gate is None and activation is None:
        with torch.no_grad():
            y = below()
        sums = y.new_empty(()).expand_as(y)  # their values are not needed
    else:
        keeping = keeping_sums(gate, activation)
        # A configuration may leave no registers for the outputs.
        if keeping is None or call["config"] is not None or _is_double(call["a"]):
            return None
        with torch.no_grad():
            y, sums = operator_for(op, call)(call | keeping)
    sums = _bilinear(op, call, rules, lambda: sums)
    how = gate, mapped(activation, lambda _: True), (len(call["a"].shape) > 1, True)
    result: Tensor = Finished.apply(  # type: ignore[no-untyped-call]
        lambda: y, how, call["residual"], sums, *arrays_in(activation, True)
    )
    return result


def _is_double(factor: Any) -> bool:
    return isinstance(factor, Tensor) and factor.dtype == torch.float64


def _bilinear(op: Op, call: Call, rules: Rules, below: Callable[[], Tensor]) -> Tensor:
    a, b = (call[name] for name in op.factors)
    arguments = _Sums(op, call), rules, a, b, call.get(_summand(call))
    result: Tensor = _compat.record(_Bilinear, below, *arguments)
    return result


def in_steps(op: Op, call: Call) -> Tensor:
    """Steps that autograd, torch.func and DTensor each know."""
    rules = _rules_for(op, call)
    bare = op.call_from(call | {name: None for name in FINISHING if name != _summand(call)})
    result: Tensor = operator_for(op, bare)(bare)[0]
    if call.get("bias") is not None and _summand(call) != "bias":
        result = rules.add_bias(_Sums(op, call), result, call["bias"]).to(result.dtype)
    has_rows, has_columns = [len(call[name].shape) > 1 for name in op.factors]
    result = finished(result, call.get("gate"), call.get("activation"), (has_rows, has_columns))
    if call.get("residual") is not None:
        result = result + call["residual"]
    return result if rules.mask is None else result.where(rules.mask(call, result), 0)


class _Sums(Products):
    """It keeps no factor: autograd does, and only those that it needs."""

    def __init__(self, op: Op, call: Call) -> None:
        a, b = (call[name] for name in op.factors)
        self.op = op
        dropped = *op.factors, *FINISHING, "c"
        super().__init__({name: value for name, value in call.items() if name not in dropped})
        self.shapes: list[Shape] = [a.shape, b.shape]
        self.by_columns = (
            isinstance(b, Tensor) and b.dim() > 1 and b.stride(-2) == 1 and b.stride(-1) != 1
        )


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
        ctx.shape, ctx.result_dtype = result.shape, result.dtype
        return result

    @staticmethod
    def _factors(ctx: Any) -> tuple[Any, Any]:
        a, b, *codes = ctx.saved_tensors
        return a, mapped(ctx.outline, lambda _: codes.pop(0)) if codes else b

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        grads: list[Tensor | None] = [None] * 6
        a, b = _Bilinear._factors(ctx)
        if grad is None:
            return tuple(grads)
        a, b = a if ctx.needs_input_grad[4] else None, b if ctx.needs_input_grad[3] else None
        if ctx.rules.quantized and ctx.sums.call["input_format"]:
            grads[3:5] = ctx.rules.quantized(ctx.sums, grad.to(ctx.dtype), a, b)
        else:
            for place, rule, other in zip((3, 4), ctx.rules.factors, (b, a), strict=True):
                if other is not None:
                    values = other.dequantize(ctx.dtype) if type(other) is Quantized else other
                    grads[place] = rule(ctx.sums, grad.to(ctx.dtype), values)
        if ctx.needs_input_grad[5]:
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
                terms.append(scaled(dc, ctx.beta).expand(ctx.shape).to(ctx.result_dtype, copy=True))
            return sum(terms[1:], terms[0])  # type: ignore[no-any-return]
