"""The Operations' derivatives.

Each is a product that is linear in both its factors, finished by PyTorch's own operations. The
factors' gradients are such products too, so derivatives nest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from gemmloom._calls import Arguments, Operation
from gemmloom._grouped import GROUPED_LINEAR, GROUPED_WEIGHT_GRAD
from gemmloom._subscripts import subscripts
from gemmloom._tensors import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, EINSUM
from gemmloom._torch_autograd import scaled
from gemmloom._torch_fused_operators import dequantize
from gemmloom._torch_kernel import DTYPE_NAMES, MEMORY
from gemmloom._torch_operators import MATMUL
from gemmloom._torch_unfused import below_autograd, finished, is_differentiated, refuse

Operate = Callable[[Operation, Arguments], list[Tensor]]

# What leaves an operation its bare sums.
_BARE: Arguments = {
    **dict.fromkeys(("bias", "residual", "c", "activation", "gate", "expression")),
    **{"beta": 0.0, "names": [], "tensors": []},
}
# A gradient has the factors' type. `config` suits the forward product alone.
_BACKWARD: Arguments = {
    **dict.fromkeys(("x_coding", "weights_coding", "out_coding", "out_dtype", "config")),
    "rule": "ratio",
}


def derivable(operation: Operation, call: Arguments, operate: Operate) -> list[Tensor]:
    """Runs a call of which some argument needs a gradient."""
    operation.describe(MEMORY, call)
    if operation.name not in _GRADIENTS:
        refuse(operation.name)
    if call.get("expression") is not None:
        refuse("an Epilogue")
    if call.get("out_coding") is not None:
        refuse("out_format")
    if operation is GROUPED_LINEAR:
        return [_grouped_linear(call, operate)]
    if operation is EINSUM:
        terms = subscripts(call["spec"], call["a"].dim(), call["b"].dim())
        for name, term in zip("ab", terms, strict=False):
            if len(set(term)) != len(term) and is_differentiated(call[name]):
                refuse("an einsum operand that repeats an index")
    sums = _Product(operation, call, operate).record()
    if call.get("c") is not None:
        sums = sums + scaled(call["c"], call["beta"])
    if call.get("bias") is not None:
        sums = sums + call["bias"].view(-1, *[1] * (sums.dim() - 2))
    return [finished(sums, None, call.get("activation"), call.get("residual"))]


def rows_in_groups(call: Arguments, rows: int) -> Tensor:
    """A mask that broadcasts to grouped_linear's x and to its result."""
    counts, offsets = call["counts"], call["offsets"]
    end: Tensor
    if counts is not None:
        end = counts[:, None, None]
    else:
        end = offsets.amax() if offsets.shape[0] > 0 else offsets.sum()
    return torch.arange(rows, device=end.device)[:, None] < end


def _grouped_linear(call: Arguments, operate: Operate) -> Tensor:
    x, bias, coding = call["x"], call["bias"], call["weights_coding"]
    frozen = [] if coding is None else [call["weights"], coding.scale]
    if call["x_coding"] is not None:
        frozen += [x, call["x_coding"].scale]
    if any(map(is_differentiated, frozen)):
        refuse("a Quantized")
    if call["x_coding"] is not None and is_differentiated(call["weights"]):
        refuse("a factor to the right of a Quantized")
    if coding is not None and coding.preshuffled and is_differentiated(x):
        refuse("a product with a preshuffled weight")

    sums = _Product(GROUPED_LINEAR, call, operate).record()
    if bias is not None and call["counts"] is not None:
        sums = sums + bias.unsqueeze(-2)
    elif bias is not None:  # as a product with ones, whose gradient sums each group in float32
        columns = bias.expand(call["offsets"].shape[0], -1).unsqueeze(-1)
        factors = {"x": bias.new_ones(x.shape[0], 1), "weights": columns, "precision": "exact"}
        sums = sums + operate(GROUPED_LINEAR, call | _BARE | _BACKWARD | factors)[0]
    result = finished(sums, call["gate"], call["activation"], call["residual"])
    return result.where(rows_in_groups(call, sums.shape[-2]), 0)


class _Product:
    """An operation's bare sums, as a function of its two factors."""

    def __init__(self, operation: Operation, call: Arguments, operate: Operate) -> None:
        self.operation, self.operate = operation, operate
        self.names = [name for name, part in operation.arrays.items() if part == "factor"]
        self.call = call | _BARE
        self.shapes = [tuple(call[name].shape) for name in self.names]
        self.dtype = call[self.names[0]].dtype

    def record(self) -> Tensor:
        # Autograd keeps the factors, and only those that it needs.
        a, b = [self.call.pop(name) for name in self.names]
        run = below_autograd(partial(self, a, b))
        with enable_single_level_autograd_function():
            result: Tensor = _Bilinear.apply(a, b, self, run)  # type: ignore[attr-defined]
        return result

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.operate(self.operation, self.call | {self.names[0]: a, self.names[1]: b})[0]

    def backward(self, operation: Operation, **arguments: Any) -> Tensor:
        defaults = {"alpha": 1.0, "counts": None}
        return self.operate(operation, defaults | self.call | _BACKWARD | arguments)[0]


class _Bilinear(_SingleLevelFunction):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, product: _Product, run: Callable[[], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        ctx.save_for_forward(a, b)
        ctx.set_materialize_grads(False)
        ctx.product = product
        return run()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None, None
        product, (a, b) = ctx.product, ctx.saved_tensors
        of_a, of_b = _GRADIENTS[product.operation.name]
        grad = grad.to(product.dtype)
        grad_a = of_a(product, grad, b) if ctx.needs_input_grad[0] else None
        grad_b = of_b(product, grad, a) if ctx.needs_input_grad[1] else None
        return grad_a, grad_b, None, None

    @staticmethod
    def jvp(ctx: Any, da: Tensor | None, db: Tensor | None, *_: None) -> Tensor:
        # An outer torch.func.jvp must see these products. This level must not.
        level = forward_ad._current_level
        a, b = (torch._unpack_dual(factor, level)[0] for factor in ctx.saved_tensors)
        with forward_ad._set_fwd_grad_enabled(True):
            pairs = [(x, y) for x, y in ((da, b), (a, db)) if x is not None and y is not None]
            terms: list[Tensor] = [ctx.product(x, y) for x, y in pairs]
            return sum(terms[1:], terms[0])


def _through_groups(product: _Product, rows: Tensor, weights: Tensor) -> Tensor:
    return product.backward(GROUPED_LINEAR, x=rows, weights=weights)


def _of_rows(product: _Product, grad: Tensor, weights: Tensor) -> Tensor:
    coding = product.call["weights_coding"]
    if coding is not None:
        values = dequantize(weights, coding._replace(transposed=False), DTYPE_NAMES[grad.dtype])
        weights = values.mT if coding.transposed else values
    return _through_groups(product, grad, weights.mT)


def _of_weights(product: _Product, grad: Tensor, x: Tensor) -> Tensor:
    call = product.call
    if call["counts"] is None:
        return product.backward(GROUPED_WEIGHT_GRAD, dy=grad, x=x)
    inside = rows_in_groups(call, x.shape[-2])
    options = {name: call[name] for name in ("precision", "max_sms")}
    result: Tensor = MATMUL(grad.where(inside, 0).mT, x.where(inside, 0), **options)
    return result


def _of_grouped_dy(product: _Product, grad: Tensor, x: Tensor) -> Tensor:
    return scaled(_through_groups(product, x, grad), product.call["alpha"])


def _of_grouped_x(product: _Product, grad: Tensor, dy: Tensor) -> Tensor:
    return scaled(_through_groups(product, dy, grad.mT), product.call["alpha"])


def _of_einsum(index: int, product: _Product, grad: Tensor, other: Tensor) -> Tensor:
    terms = subscripts(product.call["spec"], *map(len, product.shapes))
    own, theirs, shape = terms[index], terms[1 - index], product.shapes[index]
    # An index of size 1 may have been broadcast, and one that nothing else has was summed.
    kept = [x for x, size in zip(own, shape, strict=True) if x in theirs + terms[2] and size != 1]
    spec = f"{terms[2]},{theirs}->{''.join(kept)}"
    result = product.backward(EINSUM, a=grad, b=other, spec=spec)
    return result[tuple([slice(None) if x in kept else None for x in own])].expand(shape)


def _convolved(
    operation: Operation, index: int, grad_is: str, product: _Product, grad: Tensor, other: Tensor
) -> Tensor:
    """The gradient of factor `index`, from an operation that knows `grad` as `grad_is`."""
    factors = {grad_is: grad, product.names[1 - index]: other}
    return product.backward(operation, shape=product.shapes[index], **factors)


Gradient = Callable[[_Product, Tensor, Tensor], Tensor]

# Each factor's gradient, from that of the sums and from the other factor.
_GRADIENTS: dict[str, tuple[Gradient, Gradient]] = {
    GROUPED_LINEAR.name: (_of_rows, _of_weights),
    GROUPED_WEIGHT_GRAD.name: (_of_grouped_dy, _of_grouped_x),
    EINSUM.name: (partial(_of_einsum, 0), partial(_of_einsum, 1)),
    CONV.name: (
        partial(_convolved, CONV_INPUT_GRAD, 0, "dy"),
        partial(_convolved, CONV_WEIGHT_GRAD, 1, "dy"),
    ),
    CONV_INPUT_GRAD.name: (
        partial(_convolved, CONV, 0, "x"),
        partial(_convolved, CONV_WEIGHT_GRAD, 1, "x"),
    ),
    CONV_WEIGHT_GRAD.name: (
        partial(_convolved, CONV, 0, "weight"),
        partial(_convolved, CONV_INPUT_GRAD, 1, "weight"),
    ),
}
