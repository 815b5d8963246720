"""A gated MLP with a gradient. Its gate, and that gate's gradient, are epilogues of products."""

from typing import Any

import torch
from torch import Tensor

from gemmloom._epilogue import Epilogue
from gemmloom._ops.op import arrays_in, mapped
from gemmloom._ops.product import PRODUCT, through_weight, weight_gradient
from gemmloom._ops.training import both_ways
from gemmloom.torch import _compat
from gemmloom.torch._autograd import is_transformed
from gemmloom.torch._dispatch import PLAIN_TYPES
from gemmloom.torch._finish import SLOPES, activated, finished, needed_gradients
from gemmloom.torch._layers import Layer
from gemmloom.torch._operators import LIBRARY, Products
from gemmloom.torch._policy import FASTER_TYPES, needs_gradient, product_type

_OPTIONS = {"input_format": None, "precision": "exact", "batch_invariant": False, "max_sms": None}


def trained_mlp(x: Any, layers: list[Any], activation: str | None) -> Tensor | None:
    """For the gate, up and down layers. None if they must run apart."""
    if not all(
        isinstance(layer, Layer) and type(layer)._operands is Layer._operands for layer in layers
    ):
        return None
    options = layers[0]._gemmloom_options
    if not options or any(name not in _OPTIONS for name in options):
        return None
    for layer in layers:
        is_plain = type(layer).forward is Layer.forward and not layer._gemmloom_transposed
        if not is_plain or layer._gemmloom_options != options or _compat.has_any_hooks(layer):
            return None
    tensors = [x, *[layer.weight for layer in layers], *[layer.bias for layer in layers]]
    present = [each for each in tensors if each is not None]
    if any(type(each) not in PLAIN_TYPES or each.is_nested for each in present):
        return None
    dtype = product_type(x)
    if dtype not in FASTER_TYPES or any(product_type(each) != dtype for each in present):
        return None
    if not needs_gradient(*present) or is_transformed(*present) or _compat.is_exporting():
        return None
    x, *parameters = [None if each is None else each.to(dtype) for each in tensors]
    return torch.ops.gemmloom.trained_mlp(x, parameters, activation, **_OPTIONS | options)  # type: ignore[no-any-return]


def _nests(products: Products) -> bool:
    return products.call["input_format"] is None


def _nested(ctx: Any, grad: Tensor, saved: list[Any]) -> list[Tensor | None]:
    """Gradients that can be differentiated again, from the forward pass in steps."""
    if not _nests(ctx.products):
        raise RuntimeError("with an input_format, there are no second derivatives")
    x, *parameters = inputs = [None if each is None else each.view_as(each) for each in saved]

    def layer(index: int, rows: Any) -> Any:
        weight, bias = parameters[index::3]
        return ctx.products.run(PRODUCT, a=rows, b=weight, bias=bias, linear=True)

    y = layer(2, finished(layer(0, x), None, ctx.activation) * layer(1, x))
    return needed_gradients(y, inputs, ctx.needs_input_grad[2:], grad, nests=True)


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, products: Products, activation: str, x: Tensor, *parameters: Any) -> Any:
        weights, biases, trains = parameters[:3], parameters[3:], ctx.needs_input_grad[3:6]
        tokens = both_ways(products, x, down=trains[0] or trains[1] or _nests(products))
        (gate,) = through_weight(products, tokens.along, weights[0], bias=biases[0])
        gating = Epilogue(f"u = acc; {activated(activation, 'g')} * acc", g=gate)
        values, up = through_weight(
            products, tokens.along, weights[1], bias=biases[1], activation=gating, outputs="u"
        )
        hidden = both_ways(products, values, down=trains[2])
        kept = [tokens.down, hidden.down]
        ctx.products, ctx.activation = products, activation
        ctx.outlines = [mapped(each, lambda _: True) for each in kept]
        ctx.save_for_backward(
            gate, up, *parameters, *[x for y in kept for x in arrays_in(y, False)]
        )
        return through_weight(products, hidden.along, weights[2], bias=biases[2])[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        products, (needs_x, *needs) = ctx.products, ctx.needs_input_grad[2:]
        gate, up, *arrays = ctx.saved_tensors
        weights, biases = ([arrays.pop(0) for _ in range(3)] for _ in range(2))
        x, hidden = (mapped(each, lambda _: arrays.pop(0)) for each in ctx.outlines)
        if torch.is_grad_enabled():
            return None, None, *_nested(ctx, grad, [x, *weights, *biases])
        grads: list[Tensor | None] = [None] * 6

        def through_layer(index: int, of_sums: Tensor, inputs: Any, goes_on: bool) -> Any:
            rows = both_ways(products, of_sums, goes_on, needs[index])
            if needs[index]:
                grads[index] = weight_gradient(products, rows.down, inputs, grad.dtype)
            if needs[3 + index]:
                grads[3 + index] = of_sums.sum(0)
            return rows.along

        text = f"of_u = acc * {activated(ctx.activation, 'g')}; acc * u * {SLOPES[ctx.activation]}"
        of_sums = through_weight(
            products, through_layer(2, grad, hidden, True), weights[2].mT,
            activation=Epilogue(text, g=gate, u=up), outputs="of_u",
        )  # fmt: skip
        of_x = None
        for index in range(2):
            rows = through_layer(index, of_sums.pop(0), x, needs_x)
            if needs_x:
                (of_x,) = through_weight(products, rows, weights[index].mT, residual=of_x)
        return None, None, of_x, *grads


def _operator(x: Tensor, parameters: list[Any], activation: str | None, **options: Any) -> Tensor:
    rows = x[None].flatten(0, -2)
    y: Tensor = _Mlp.apply(Products(options), activation, rows, *parameters)  # type: ignore[no-untyped-call]
    return y.view(*x.shape[:-1], y.shape[-1])


# So that Dynamo need not trace the function.
LIBRARY.define(
    "trained_mlp(Tensor x, Tensor?[] parameters, str? activation, *, str? input_format, "
    "str precision, bool batch_invariant, int? max_sms) -> Tensor"
)
LIBRARY.impl("trained_mlp", _operator, "CompositeImplicitAutograd")
