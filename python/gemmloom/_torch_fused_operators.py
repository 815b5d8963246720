"""Registers the operators for fused and quantised calls.

Exported programs hold these schemas, so they may only grow, by options that have defaults.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gemmloom import _torch_unfused
from gemmloom._calls import Call, Coding
from gemmloom._torch_checks import result_of_fused
from gemmloom._torch_kernel import MEMORY
from gemmloom._torch_operators import DEVICE_KEYS, LIBRARY

_OPTIONS = {
    "out_dtype": "str?",
    "alpha": "float",
    "beta": "float",
    "linear": "bool",
    "precision": "str",
    "config": "str?",
    "batch_invariant": "bool",
    "max_sms": "int?",
    "activation": "str?",
    "gate": "str?",
    "expression": "str?",
    "names": "str[]",
    "rule": "str",
}


def coding_schema(of: str) -> str:
    tensors = ", ".join(f"Tensor? {of}_{part}" for part in ("scale", "zero_point", "group_index"))
    return f"{tensors}, str? {of}_format, int[] {of}_layout"


def flattened(coding: Coding | None) -> tuple[Any, ...]:
    if coding is None:
        return None, None, None, None, []
    return *coding[:4], [*coding[4:8], int(coding.odd), int(coding.transposed), *coding.preshuffled]


def coding_from(arguments: Sequence[Any]) -> Any:
    scale, zero_point, group_index, format, layout = arguments
    if format is None:
        return None
    rows, columns, row_offset, column_offset, odd, transposed, *preshuffled = layout
    return Coding(
        scale, zero_point, group_index, format, rows, columns, row_offset, column_offset,
        bool(odd), bool(transposed), tuple(preshuffled),
    )  # fmt: skip


def _call(arguments: Sequence[Any], options: dict[str, Any]) -> Call:
    a, b, c, bias, residual, tensors = arguments[:6]
    a_coding, b_coding, d_coding = (coding_from(arguments[i : i + 5]) for i in (6, 11, 16))
    return Call(
        a=a, b=b, c=c, out=None, bias=bias, residual=residual, tensors=tensors,
        a_coding=a_coding, b_coding=b_coding, d_coding=d_coding, **options,
    )  # fmt: skip


def fused(call: Call) -> Any:
    """As Arrays.fused, for a call with no `out`."""
    results = _FUSED(
        call.a, call.b, call.c, call.bias, call.residual, list(call.tensors),
        *flattened(call.a_coding), *flattened(call.b_coding), *flattened(call.d_coding),
        **{name: getattr(call, name) for name in _OPTIONS},
    )  # fmt: skip
    return results[0] if call.d_coding is None else results


def quantize(x: Tensor, coding: Coding, rule: str, scale_dtype: str) -> Any:
    return _QUANTIZE(x, *flattened(coding), rule=rule, scale_dtype=scale_dtype)


def dequantize(data: Tensor, coding: Coding, dtype: str) -> Any:
    return _DEQUANTIZE(data, *flattened(coding), dtype=dtype)


def _fused_kernel(*arguments: Any, **options: Any) -> Any:
    call = _call(arguments, options)
    return [MEMORY.fused(call)] if call.d_coding is None else MEMORY.fused(call)


def check_exportable(coding: Coding | None) -> None:
    """For fake kernels: code that Dynamo traces is always told that it is being exported."""
    if coding is not None and coding.preshuffled and torch.compiler.is_exporting():
        raise TypeError("a preshuffled weight cannot be exported: export the one it was made from")


def _fused_fake(*arguments: Any, **options: Any) -> Any:
    call = _call(arguments, options)
    check_exportable(call.b_coding)
    shape, dtype = result_of_fused(call)
    if call.d_coding is None:
        return [call.a.new_empty(shape, dtype=dtype)]
    return MEMORY.empty_codes(call.a, tuple(shape), call.d_coding)


def _fused_derivable(*arguments: Any, **options: Any) -> Any:
    return [_torch_unfused.unfused(_call(arguments, options), fused, dequantize)]


def _quantize_kernel(x: Tensor, *coding: Any, rule: str, scale_dtype: str) -> Any:
    return MEMORY.quantize(x, coding_from(coding), rule, scale_dtype)


def _quantize_fake(x: Tensor, *coding: Any, rule: str, scale_dtype: str) -> Any:
    return MEMORY.empty_codes(x, tuple(x.shape), coding_from(coding), scale_dtype)


def _dequantize_kernel(data: Tensor, *coding: Any, dtype: str) -> Any:
    return MEMORY.dequantize(data, coding_from(coding), dtype)


def _dequantize_fake(data: Tensor, *coding: Any, dtype: str) -> Any:
    return MEMORY.empty(data, coding_from(coding).stored_shape(data), dtype)


def _autograd(
    operator: Any, derivable: Callable[..., Any], keys: Any, *arguments: Any, **options: Any
) -> Any:
    flat = [x for each in arguments for x in (each if isinstance(each, list) else [each])]
    if any(map(_torch_unfused.is_differentiated, flat)):
        return derivable(*arguments, **options)
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments, **options)


def define(
    schema: str, kernel: Callable[..., Any], fake: Callable[..., Any], derivable: Callable[..., Any]
) -> Any:
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.gemmloom, name).default
    torch.library.register_fake(operator, fake, lib=LIBRARY)
    LIBRARY.impl(name, partial(_autograd, operator, derivable), "Autograd", with_keyset=True)
    for key in DEVICE_KEYS.values():
        LIBRARY.impl(name, kernel, key)
    return operator


_FUSED = define(
    "fused(Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? residual, Tensor[] tensors, "
    f"{', '.join(map(coding_schema, 'abd'))}, *, "
    f"{', '.join(f'{kind} {name}' for name, kind in _OPTIONS.items())}) -> Tensor[]",
    _fused_kernel,
    _fused_fake,
    _fused_derivable,
)
_QUANTIZE = define(
    f"quantize(Tensor x, {coding_schema('d')}, *, str rule, str scale_dtype) -> Tensor[]",
    _quantize_kernel,
    _quantize_fake,
    lambda *_, **__: _torch_unfused.refuse("quantising"),
)
_DEQUANTIZE = define(
    f"dequantize(Tensor data, {coding_schema('a')}, *, str dtype) -> Tensor",
    _dequantize_kernel,
    _dequantize_fake,
    lambda *_, **__: _torch_unfused.refuse("a Quantized"),
)
