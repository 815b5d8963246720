"""`moe` with a gradient. Of all that has a row for each choice, it keeps only gate_up's sums.

The hidden values are weighed before the down product, so that its result is never needed again.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gemmloom._epilogue import Epilogue
from gemmloom._ops.grouped import GROUPED_LINEAR, GROUPED_WEIGHT_GRAD, GroupSums, rows_in_groups
from gemmloom._ops.op import Call, Products, arrays_in, mapped
from gemmloom._ops.training import as_weight
from gemmloom._quantized import Quantized
from gemmloom.torch._finish import SLOPES, activated, finished, keeping_sums

# A product gathers each row again for each of its tiles across. From this width on, a copy that is
# dropped afterwards costs less.
_WIDE = 4096


def moe_in_steps(call: Call, products: Products) -> Tensor:
    ids, experts = call["topk_ids"].long(), call["gate_up"].shape[0]
    if (table := call["expert_map"]) is not None:
        ids = table[ids.clamp(0, table.shape[0] - 1)].where((ids >= 0) & (ids < table.shape[0]), -1)
    named = (ids >= 0) & (ids < experts)
    shares = call["topk_weights"].where(named, 0)
    key = torch.int16 if experts < 2**15 else torch.int32  # fewer bits sort faster
    in_order, choices = ids.where(named, experts).flatten().to(key).sort(stable=True)
    each = torch.arange(experts, dtype=key, device=ids.device)
    rows = torch.arange(1, choices.shape[0] + 1, dtype=torch.int32, device=ids.device)
    layer = {name: call[name] for name in ("x", "gate_up", "down", "gate_up_bias", "activation")}
    layer |= {
        "shares": shares.flatten().gather(0, choices)[:, None],
        "ends": torch.searchsorted(in_order, each, right=True, out_int32=True),
        "tokens": (choices // max(ids.shape[1], 1)).int(),
        "places": rows.scatter(0, choices, rows.where(in_order < experts, 0)).view(ids.shape),
    }
    outline = {name: mapped(value, lambda _: True) for name, value in layer.items()}
    y: Tensor = _Layer.apply(products, outline, *_arrays(layer))  # type: ignore[no-untyped-call]
    if call["down_bias"] is None:
        return y
    by_expert = shares[..., None].where(ids[..., None] == each, 0).sum(1, dtype=torch.float32)
    biases = call["down_bias"].expand(experts, -1)
    return torch.addmm(y, by_expert.to(y.dtype), biases.to(y.dtype))


def _arrays(layer: Call) -> list[Any]:
    return [
        array
        for name, value in layer.items()
        for array in arrays_in(value, is_activation=name == "activation")
    ]


def _filled(outline: Call, arrays: Iterable[Any]) -> Call:
    remaining = iter(arrays)
    return {name: mapped(value, lambda _: next(remaining)) for name, value in outline.items()}


def _multiply(products: Products, layer: Call, x: Any, weights: Any, **options: Any) -> Any:
    format = None if type(x) is Quantized else products.call["input_format"]
    options |= {"offsets": layer["ends"], "input_format": format}
    return products.run_all(GROUPED_LINEAR, x=x, weights=weights, **options)


def _by_choices(layer: Call, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """A row for each token, and the table that picks from those; or the picked rows, and None."""
    if layer["down"].shape[2] < _WIDE:
        return x, layer["tokens"]
    return x[layer["tokens"]], None


def _is_fused(products: Products, layer: Call) -> bool:
    """Whether epilogues apply the activation and its gradient."""
    return type(layer["activation"]) is not Epilogue and products.call["gate"] != "interleaved"


def _hidden(products: Products, layer: Call, sums: Tensor) -> Tensor:
    values = finished(sums, products.call["gate"], layer["activation"])
    shares: Tensor = layer["shares"]
    return (values * shares).to(sums.dtype)


def _through_down(
    products: Products, layer: Call, sums: Tensor, multiply: Callable[..., Any]
) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
    """The hidden values again, the sums' gradient, and by their ids those of other leaves."""
    shares, activation = layer["shares"], layer["activation"]
    if not _is_fused(products, layer):
        with torch.enable_grad():
            hidden = _hidden(products, layer, sums.requires_grad_())
        others = [x for x in (shares, *arrays_in(activation, True)) if x.requires_grad]
        found = torch.autograd.grad(hidden, [sums, *others], multiply()[0], materialize_grads=True)
        return hidden.detach(), found[0], dict(zip(map(id, others), found[1:], strict=True))

    halves = (
        dict(zip("gu", sums.chunk(2, -1), strict=True)) if products.call["gate"] else {"g": sums}
    )
    value, up = activated(activation, "g"), " * u" * ("u" in halves)
    outputs = {"of_g": f"acc * share{up} * {SLOPES[activation]}"}
    outputs |= {"of_u": f"acc * share * {value}"} if up else {}
    listed = "|".join(outputs)
    if shares.requires_grad:
        outputs["of_share"], listed = f"acc * ({value}{up})", f"{listed} of_share"
    text = "".join(f"{name} = {each}; " for name, each in outputs.items()) + f"{value}{up} * share"
    hidden, of_sums, *terms = multiply(
        activation=Epilogue(text, **halves, share=shares), outputs=listed
    )
    # Outputs are not written in rows that have no expert.
    has_expert = rows_in_groups({"offsets": layer["ends"], "counts": None}, sums)
    of_shares = [x.sum(1, True, dtype=torch.float32).where(has_expert, 0) for x in terms]
    return hidden, of_sums, {id(shares): x for x in of_shares}


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, products: Products, outline: Call, *arrays: Tensor) -> Any:
        layer = _filled(outline, arrays)
        x, bias = layer["x"], layer["gate_up_bias"]
        if bias is not None and bias.dtype != x.dtype:
            bias = bias.float()
        multiply = partial(_multiply, products, layer)
        x, rows = _by_choices(layer, x)
        first = partial(multiply, x, layer["gate_up"], bias=bias, rows=rows)
        if _is_fused(products, layer):
            gate, activation = products.call["gate"], layer["activation"]
            hidden, sums = first(**keeping_sums(gate, activation, share=layer["shares"]) or {})
        else:
            (sums,) = first()
            hidden = _hidden(products, layer, sums)
        ctx.products, ctx.outline = products, outline
        ctx.save_for_backward(sums, *arrays)
        dtype = products.call["out_dtype"]
        return multiply(hidden, layer["down"], out_dtype=dtype, places=layer["places"])[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (sums, *arrays), products, needs = ctx.saved_tensors, ctx.products, ctx.needs_input_grad[2:]
        leaves = [x.detach().requires_grad_(need) for x, need in zip(arrays, needs, strict=True)]
        layer = _filled(ctx.outline, leaves)
        x, ends, tokens, grad = layer["x"], layer["ends"], layer["tokens"], grad.to(sums.dtype)

        def transposed(weights: Any) -> Any:
            return (weights.dequantize(x.dtype) if type(weights) is Quantized else weights).mT

        def is_wanted(name: str) -> bool:
            return getattr(layer[name], "requires_grad", False)

        down, groups = transposed(layer["down"]), GroupSums(products, ends, tokens.shape[0])
        grad, picks = _by_choices(layer, grad)
        multiply = partial(_multiply, products, layer, grad, down, rows=picks)
        hidden, of_sums, grads = _through_down(products, layer, sums.detach(), multiply)
        if is_wanted("down"):
            factors = groups.picked(grad, picks), groups.picked(hidden)
            grads[id(layer["down"])] = groups.gradient(x.dtype, *factors)
            del factors
        del hidden, down, grad, multiply
        if is_wanted("gate_up_bias"):
            bias, ones = layer["gate_up_bias"], of_sums.new_ones(of_sums.shape[0], 1)
            by_expert = products.run(
                GROUPED_WEIGHT_GRAD, dy=of_sums, x=ones, offsets=ends, out_dtype=torch.float32
            )
            grads[id(bias)] = by_expert[..., 0].sum_to_size(bias.shape)
        rows = groups.ways(of_sums, is_wanted("x"), is_wanted("gate_up"))
        del of_sums
        if is_wanted("x"):
            weights = as_weight(products, transposed(layer["gate_up"]))
            options = {"out_dtype": x.dtype, "places": layer["places"]}
            (grads[id(x)],) = _multiply(products, layer, rows.along, weights, **options)
            del weights
        if is_wanted("gate_up"):
            factors = (rows.down, None), groups.picked(*_by_choices(layer, x))
            grads[id(layer["gate_up"])] = groups.gradient(x.dtype, *factors)
        return None, None, *[grads.get(id(leaf)) for leaf in leaves]
