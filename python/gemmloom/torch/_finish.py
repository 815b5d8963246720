"""A gate, an activation or an expression, where a gradient is needed."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gemmloom import _native
from gemmloom._epilogue import MAX_TENSORS, Epilogue
from gemmloom._ops.op import Call, mapped

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
_TANH_SIGMOID = "sigmoid(1.59576912 * g * (1 + 0.044715 * g * g))"
# Their derivatives at g, for an Epilogue.
SLOPES: dict[str | None, str] = {
    None: "1",
    "relu": "(g <= 0 ? 0 : 1)",
    "gelu": "(0.5 + 0.5 * erf(0.707106781 * g) + 0.39894228 * g * exp(-0.5 * g * g))",
    "gelu_tanh": f"({_TANH_SIGMOID} * (1 + (1 - {_TANH_SIGMOID}) * g "
    "* (1.59576912 + 0.214064449 * g * g)))",
    "silu": "(sigmoid(g) * (1 + g * (1 - sigmoid(g))))",
}
# Every other function has its name in torch.
_OPERATIONS: dict[str, Callable[..., Any]] = ACTIVATIONS | {
    "+": lambda x, y=None: x if y is None else x + y,
    "-": lambda x, y=None: -x if y is None else x - y,
    "*": operator.mul, "/": operator.truediv,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
    "!": torch.logical_not, "&&": torch.logical_and, "||": torch.logical_or,
    "?": lambda condition, then, otherwise: then.where(condition != 0, otherwise),
    "min": torch.minimum, "max": torch.maximum,
}  # fmt: skip


def activated(activation: str | None, value: str) -> str:
    return f"{activation or ''}({value})"


def keeping_sums(gate: str | None, activation: Any, **factors: Tensor) -> Call | None:
    """The arguments with which a product also returns its sums, and multiplies by `factors`.

    None if that would pass an expression's limits.
    """
    if type(activation) is Epilogue:
        text, names, tensors = activation._parts
    else:
        text, names, tensors = activated(activation, "gate" if gate else "acc"), (), ()
        text += " * up" if gate else ""
    outputs = {f"kept_{sums}": sums for sums in (("gate", "up") if gate else ("acc",))}
    text = "".join(f"{name} = {sums}; " for name, sums in outputs.items()) + text
    text += "".join(f" * {name}" for name in factors)
    inputs = dict(zip(names, tensors, strict=True)) | factors
    if len(inputs | outputs) > MAX_TENSORS or inputs.keys() & outputs.keys():
        return None
    if len(text) > _native.max_expression_length:
        return None
    return {"gate": gate, "activation": Epilogue(text, **inputs), "outputs": "|".join(outputs)}


def needed_gradients(
    y: Tensor, inputs: Sequence[Any], needs: Sequence[bool], grad: Tensor, nests: bool
) -> list[Tensor | None]:
    """One for each input, or None. If it `nests`, they can be differentiated again."""
    if not y.requires_grad:
        return [None] * len(needs)
    wanted = [x for x, need in zip(inputs, needs, strict=True) if need]
    found = iter(torch.autograd.grad(y, wanted, grad, create_graph=nests, allow_unused=True))
    return [next(found) if need else None for need in needs]


class Finished(torch.autograd.Function):
    """The gradient of `finished` and a residual, whose result a kernel has given."""

    @staticmethod
    def forward(ctx: Any, result: Any, how: Any, residual: Any, *inputs: Tensor) -> Any:
        ctx.how, ctx.residual_shape = how, None if residual is None else residual.shape
        ctx.save_for_backward(*inputs)
        return result()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (gate, outline, sides), needs = ctx.how, ctx.needs_input_grad[3:]
        found = [grad if need else None for need in needs]
        if any(needs) and (gate is not None or outline is not None):
            nests = torch.is_grad_enabled()
            with torch.enable_grad():
                inputs = [x.view_as(x) for x in ctx.saved_tensors]  # their gradients stop here
                sums, *tensors = inputs
                y = finished(sums, gate, mapped(outline, lambda _: tensors.pop(0)), sides)
            found = needed_gradients(y, inputs, needs, grad, nests)
        of_residual = grad.sum_to_size(ctx.residual_shape) if ctx.needs_input_grad[2] else None
        return None, None, of_residual, *found


def finished(
    sums: Tensor, gate: str | None, activation: Any, sides: tuple[bool, bool] = (True, True)
) -> Tensor:
    """`sides` says whether the sums have a dimension for the rows, and one for the columns."""
    up = None
    if gate == "halves":
        sums, up = sums.chunk(2, -1)
    elif gate == "interleaved":
        sums, up = torch.unflatten(sums, -1, (-1, 2)).unbind(-1)
    if type(activation) is Epilogue:
        return _evaluated(activation, sums, up, sides)
    if activation is not None:
        sums = ACTIVATIONS[activation](sums)
    return sums if up is None else sums * up


def _evaluated(epilogue: Epilogue, sums: Tensor, up: Any, sides: tuple[bool, bool]) -> Tensor:
    text, names, tensors = epilogue._parts
    count = partial(torch.arange, device=sums.device)
    rows = sums.shape[-1 - sides[1]] if sides[0] else 1
    inputs: dict[str, Callable[[float], Tensor]] = {
        "number": lambda number: sums.new_full((), number, dtype=torch.float32),
        "tensor": lambda index: tensors[int(index)],
        "sum": lambda _: sums,
        "up": lambda _: up,
        "row": lambda _: count(rows).reshape([rows, 1][: sides[0] and 1 + sides[1]]),
        "column": lambda _: count(sums.shape[-1]) if sides[1] else sums.new_zeros(()),
    }
    values: list[Tensor] = []
    for name, of, number in _native.expression_steps(text, names, up is not None):
        if of:
            value = (_OPERATIONS.get(name) or getattr(torch, name))(*[values[i] for i in of])
        else:
            value = inputs[name](number)
        values.append(value.float())
    result = values[-1].to(sums.dtype)
    return result if result.shape == sums.shape else result.expand_as(sums).clone()
