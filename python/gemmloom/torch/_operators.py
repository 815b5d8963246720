"""torch.ops.gemmloom, and how calls become their arguments.

Exported programs hold these schemas, so they may only grow: a new tensor goes just before the `*`,
and a new option last, each with a default.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch

from gemmloom._epilogue import Epilogue
from gemmloom._ops import conv, conversions, einsum, grouped, product
from gemmloom._ops.op import DEFAULTS, Call, Op
from gemmloom._quantized import Quantized, from_fields
from gemmloom._quantized.coding import ARRAYS

LIBRARY: Any = torch.library.Library("gemmloom", "DEF")  # type: ignore[no-untyped-call]
_PARTS = ("scale", "zero_point", "group_index", "outer_scale", "format")
FINISHING = ("bias", "gate", "activation", "residual")
# A gradient has the factors' type. `config` suits the forward product alone.
_FORWARD_ONLY = (*FINISHING, "c", "beta", "out_dtype", "config", "linear", "input_format")


class Operator:
    def __init__(self, op: Op, schema: str, aliases: dict[str, str] | None = None) -> None:
        """`aliases` has the call's names for those of the schema that differ."""
        self.op = op
        self.name: str = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(torch.ops.gemmloom, self.name).default
        self.gives_list = schema.endswith("]")
        self.aliases = aliases or {}
        # Each argument's type and name.
        self.positional, self.keywords = (
            re.findall(r"[(,] ?([\w\[\]?]+) (\w+)", part) for part in schema.split("*")
        )

    def __call__(self, call: Call) -> list[Any]:
        flat = _flattened(self.op, call)

        def value(kind: str, name: str) -> Any:
            found = flat.get(self.aliases.get(name, name), DEFAULTS.get(name))
            if kind.startswith("str") and isinstance(found, torch.dtype):
                return str(found).removeprefix("torch.")
            if kind.endswith("[]") and not isinstance(found, (list, tuple)):
                return [] if found is None else [found]
            return "" if kind == "str" and found is None else found

        results = self.overload(
            *[value(kind, name) for kind, name in self.positional],
            **{name: value(kind, name) for kind, name in self.keywords},
        )
        return results if self.gives_list else [results]

    def call_from(self, arguments: Sequence[Any], options: Call) -> Call:
        """The dispatcher leaves out arguments that have their defaults."""
        given: Call = (
            dict(zip([name for _, name in self.positional], arguments, strict=False)) | options
        )
        flat = {"beta": 0.0, "linear": self.name == "linear"}
        flat |= {self.aliases.get(name, name): value for name, value in given.items()}
        return _assembled(self.op, flat)


def _flattened(op: Op, call: Call) -> Call:
    flat = dict(call)
    for name in op.factors:
        if type(call[name]) is Quantized:
            coding = call[name]._coding
            flat[name] = coding.data
            flat.update({f"{name}_{part}": getattr(coding, part) for part in _PARTS})
            flat[f"{name}_layout"] = [
                *coding[ARRAYS + 1 : -3],
                int(coding.odd),
                int(coding.transposed),
                *coding.preshuffled,
            ]
    if type(call.get("activation")) is Epilogue:
        flat["expression"], flat["names"], flat["tensors"] = call["activation"]._parts
        flat["activation"] = None
    if call.get("beta") is None:
        flat["beta"] = 0.0 if call.get("c") is None else 1.0
    if isinstance(call.get("padding"), str):
        flat["padding"] = {"same": [], "valid": [0]}[call["padding"]]
    return flat


def _assembled(op: Op, flat: Call) -> Call:
    for name in op.factors:
        if flat.get(f"{name}_format") is not None:
            parts, layout = [flat.get(f"{name}_{part}") for part in _PARTS], flat[f"{name}_layout"]
            flags = bool(layout[4]), bool(layout[5]), tuple(layout[6:])
            flat[name] = from_fields(flat[name], *parts, *layout[:4], *flags)
    if flat.get("expression") is not None:
        flat["activation"] = Epilogue(
            flat["expression"], **dict(zip(flat["names"], flat["tensors"], strict=True))
        )
    if isinstance(flat.get("out_dtype"), str):
        flat["out_dtype"] = getattr(torch, flat["out_dtype"])
    if flat.get("padding") == []:
        flat["padding"] = "same"
    return op.call_from(flat)


def _coding(of: str) -> str:
    tensors = ", ".join(f"Tensor? {of}_{part}" for part in _PARTS[:3])
    return f"{tensors}, str? {of}_format, int[] {of}_layout"


def _outer(*names: str) -> str:
    return ", ".join(f"Tensor? {name}_outer_scale=None" for name in names)


def _later_scales(of: str) -> str:
    return ", ".join(f"Tensor? {of}_{part}=None" for part in _PARTS[:4])


def _later_format(of: str) -> str:
    return f"str? {of}_format=None, int[] {of}_layout=[]"


_PLAIN = (
    "ScalarType? out_dtype=None, str precision='exact', str? config=None, "
    "bool batch_invariant=False, int? max_sms=None) -> Tensor"
)
_LIMITS = "str precision, str? config, bool batch_invariant, int? max_sms"
_SHARED = f"str? out_dtype, {_LIMITS}) -> Tensor[]"
_ACTIVATION = "str? activation, str? expression, str[] names"
_STEPS = "int[] stride, int[] padding, int[] dilation, int groups"

MATMUL = Operator(
    product.PRODUCT,
    f"matmul(Tensor a, Tensor b, Tensor? c=None, *, float alpha=1., float beta=0., {_PLAIN}",
)
LINEAR = Operator(
    product.PRODUCT,
    f"linear(Tensor x, Tensor weight, Tensor? bias=None, *, {_PLAIN}",
    {"x": "a", "weight": "b"},
)
OPERATORS = {
    operator.op.name: operator
    for operator in (
        Operator(
            product.PRODUCT,
            "fused(Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? residual, "
            f"Tensor[] tensors, {', '.join(map(_coding, 'abd'))}, {_outer('a', 'b')}, *, "
            f"str? out_dtype, float alpha, float beta, bool linear, {_LIMITS}, str? activation, "
            "str? gate, str? expression, str[] names, str rule, str? input_format=None, "
            "str? outputs=None) -> Tensor[]",
            {"d_format": "out_format"},
        ),
        Operator(
            grouped.GROUPED_LINEAR,
            f"grouped_linear(Tensor x, {_coding('x')}, Tensor weights, {_coding('weights')}, "
            "Tensor? bias, Tensor? residual, Tensor? offsets, Tensor? counts, Tensor[] tensors, "
            f"{_coding('out')}, {_outer('x', 'weights')}, Tensor? rows=None, Tensor? places=None, "
            f"*, {_ACTIVATION}, str? gate, str rule, str? out_dtype, {_LIMITS}, "
            "str? input_format=None, str? outputs=None) -> Tensor[]",
        ),
        Operator(
            grouped.GROUPED_WEIGHT_GRAD,
            "grouped_weight_grad(Tensor dy, Tensor x, Tensor? offsets, Tensor? c, "
            f"{_later_scales('dy')}, {_later_scales('x')}, Tensor? dy_rows=None, "
            "Tensor? x_rows=None, *, float alpha, float beta, "
            f"str? out_dtype, {_LIMITS}, {_later_format('dy')}, {_later_format('x')}) -> Tensor[]",
        ),
        Operator(grouped.MATMUL_LIST, f"matmul_list(Tensor[] a, Tensor[] b, *, {_SHARED}"),
        Operator(
            grouped.MOE,
            f"moe(Tensor x, Tensor gate_up, {_coding('gate_up')}, Tensor down, {_coding('down')}, "
            "Tensor? topk_ids, Tensor? topk_weights, Tensor? gate_up_bias, Tensor? down_bias, "
            f"Tensor[] tensors, {_outer('gate_up', 'down')}, {_later_scales('x')}, "
            f"Tensor? expert_map=None, *, {_ACTIVATION}, str? gate, str? input_format, "
            f"str? out_dtype, {_LIMITS}, {_later_format('x')}) -> Tensor[]",
        ),
        Operator(
            einsum.EINSUM,
            "einsum(Tensor a, Tensor b, Tensor? c, *, str spec, float alpha, float beta, "
            f"{_SHARED}",
        ),
        Operator(
            conv.CONV,
            "conv(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, Tensor[] tensors, *, "
            f"{_STEPS}, {_ACTIVATION}, {_SHARED}",
        ),
        Operator(
            conv.CONV_INPUT_GRAD,
            f"conv_input_grad(Tensor dy, Tensor weight, *, SymInt[] shape, {_STEPS}, {_SHARED}",
        ),
        Operator(
            conv.CONV_WEIGHT_GRAD,
            f"conv_weight_grad(Tensor dy, Tensor x, *, SymInt[] shape, {_STEPS}, {_SHARED}",
        ),
        Operator(
            conversions.QUANTIZE,
            f"quantize(Tensor x, {_coding('d')}, *, str rule, str scale_dtype) -> Tensor[]",
            {"d_scale": "scale", "d_format": "format", "d_layout": "block"},
        ),
        Operator(
            conversions.QUANTIZE_WAYS,
            "quantize_ways(Tensor x, Tensor? picks, *, str format, bool along, bool down) "
            "-> Tensor[]",
        ),
        Operator(
            conversions.DEQUANTIZE,
            f"dequantize(Tensor data, {_coding('a')}, {_outer('a')}, *, str dtype) -> Tensor",
            {"data": "a"},
        ),
    )
}


def operator_for(op: Op, call: Call) -> Operator:
    """DTensor and vmap have rules for the plain operators alone."""
    if op is not product.PRODUCT or not is_dense(call):
        return OPERATORS[op.name]
    extras = "activation", "gate", "residual", "c" if call["linear"] else "bias"
    if any(call[name] is not None for name in extras):
        return OPERATORS[op.name]
    return LINEAR if call["linear"] else MATMUL


def is_dense(call: Call) -> bool:
    """Whether the plain operators and PyTorch's own could do all of a product."""
    kinds = [type(call[name]) for name in ("a", "b", "activation")]
    return (
        Quantized not in kinds
        and Epilogue not in kinds
        and call["input_format"] is None
        and call["out_format"] is None
    )


class Products:
    """Runs operations with a call's options."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def run(self, op: Op, **arguments: Any) -> Any:
        return self.run_all(op, **arguments)[0]

    def run_all(self, op: Op, **arguments: Any) -> list[Any]:
        kept = {name: value for name, value in self.call.items() if name not in _FORWARD_ONLY}
        call = op.call_from(kept | arguments)
        return operator_for(op, call)(call)
