"""Registers a torch operator for each Operation.

Exported programs hold these schemas, so they may only grow, by options that have defaults.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from gemmloom import _grouped, _tensors
from gemmloom._calls import Arguments, Operation
from gemmloom._torch_checks import (
    check_destination,
    check_device,
    check_options,
    check_tensor,
    checked_dtype,
)
from gemmloom._torch_derivatives import derivable, rows_in_groups
from gemmloom._torch_fused_operators import (
    check_exportable,
    coding_from,
    coding_schema,
    define,
    flattened,
)
from gemmloom._torch_gate import start_together
from gemmloom._torch_kernel import MEMORY
from gemmloom._torch_operators import autocasts, cast_for_autocast

_OPERATIONS = (
    _grouped.GROUPED_LINEAR,
    _grouped.GROUPED_WEIGHT_GRAD,
    _grouped.MATMUL_LIST,
    _grouped.MOE,
    _tensors.EINSUM,
    _tensors.CONV,
    _tensors.CONV_INPUT_GRAD,
    _tensors.CONV_WEIGHT_GRAD,
)
_SCHEMA_TYPES = {"factor": "Tensor", "factors": "Tensor[]", "tensors": "Tensor[]"}
_CODING_ARGUMENTS = len(flattened(None))


def dispatch(operation: Operation, call: Arguments, out: Any) -> list[Any]:
    """As Arrays.operate, through PyTorch's dispatcher."""
    inputs = operation.inputs(call)
    for name, tensor in inputs:
        check_tensor(tensor, name)
    check_options(call)
    first_name, first = inputs[0]
    if out is None:
        return _operate(operation, _narrowed(operation, call, first) if autocasts(first) else call)

    check_tensor(out, "out")
    if torch.is_grad_enabled() and any(t.requires_grad for _, t in (*inputs, ("out", out))):
        raise RuntimeError("out does not support autograd, but an argument requires a gradient")
    if not is_dynamo_compiling():
        for name, tensor in inputs:
            if operation.arrays.get(name) == "factor" and start_together(out, tensor):
                raise ValueError(f"out overlaps {name}: give out memory of its own")
    (result,) = _operate(operation, call)
    check_destination(out, list(result.shape), first, first_name)
    if operation.name == "grouped_linear":
        result = torch.where(rows_in_groups(call, out.shape[-2]), result, out)
    return [out.copy_(result)]


def _narrowed(operation: Operation, call: Arguments, first: Any) -> Arguments:
    result = narrow = torch.get_autocast_dtype(first.device.type)
    if call.get("out_coding") is not None:
        result = torch.bfloat16
    elif call["out_dtype"] is not None:
        result = checked_dtype(call["out_dtype"])
    call = dict(call)
    for name, part in operation.arrays.items():
        if part == "factors":
            call[name] = [cast_for_autocast(tensor, narrow) for tensor in call[name]]
        elif part == "input":
            call[name] = cast_for_autocast(
                call[name], torch.bfloat16 if call["input_format"] else narrow
            )
        elif part in ("factor", "addend") and call.get(f"{name}_coding") is None:
            call[name] = cast_for_autocast(call[name], result if part == "addend" else narrow)
    return call


def _operate(operation: Operation, call: Arguments) -> list[Any]:
    arguments: list[Any] = []
    for name, part in operation.arrays.items():
        arguments += flattened(call[name]) if part == "coding" else [call[name]]
    options = {name: call[name] for name in operation.options}
    results: list[Any] = _OPERATORS[operation.name](*arguments, **options)
    return results


def _call(operation: Operation, arguments: Sequence[Any], options: Arguments) -> Arguments:
    call, at = dict(options), 0
    for name, part in operation.arrays.items():
        count = _CODING_ARGUMENTS if part == "coding" else 1
        call[name] = coding_from(arguments[at : at + count]) if part == "coding" else arguments[at]
        at += count
    return call


def _kernel(operation: Operation, /, *arguments: Any, **options: Any) -> Any:
    return MEMORY.operate(operation, _call(operation, arguments, options))


def _fake(operation: Operation, /, *arguments: Any, **options: Any) -> Any:
    call = _call(operation, arguments, options)
    (first_name, first), *others = operation.inputs(call)
    for name, tensor in others:
        check_device(tensor, name, first, first_name)
    for name, part in operation.arrays.items():
        if part == "coding":
            check_exportable(call[name])
    return MEMORY.empty_results(operation, call)


def _derivable(operation: Operation, /, *arguments: Any, **options: Any) -> Any:
    return derivable(operation, _call(operation, arguments, options), _operate)


def _schema(operation: Operation) -> str:
    arrays = [
        coding_schema(name.removesuffix("_coding"))
        if part == "coding"
        else f"{_SCHEMA_TYPES.get(part, 'Tensor?')} {name}"
        for name, part in operation.arrays.items()
    ]
    options = [f"{kind} {name}" for name, kind in operation.options.items()]
    return f"{operation.name}({', '.join([*arrays, '*', *options])}) -> Tensor[]"


_OPERATORS = {
    operation.name: define(
        _schema(operation), *[partial(step, operation) for step in (_kernel, _fake, _derivable)]
    )
    for operation in _OPERATIONS
}
