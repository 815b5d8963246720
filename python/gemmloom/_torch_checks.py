"""The native module's rules for shapes and types, for tensors that have no memory to show it.

Dynamo traces this file, and sizes may be symbolic. Sizes are compared only where they must be,
since each comparison becomes a guard.
"""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from gemmloom._calls import Call, Coding, shape_of
from gemmloom._shapes import check_broadcast, check_out_shape, text_of
from gemmloom._torch_kernel import DTYPE_NAMES, DTYPES, RESULT_NAMES


def names_of(linear: bool) -> tuple[str, str, str, str]:
    return ("x", "weight", "bias", "out") if linear else ("a", "b", "c", "out")


def checked_dtype(dtype: object) -> torch.dtype:
    if isinstance(dtype, torch.dtype) and dtype in RESULT_NAMES:
        return dtype
    if isinstance(dtype, str) and (dtype in DTYPES or dtype == "int32"):
        return DTYPES.get(dtype, torch.int32)
    raise TypeError(f"out_dtype must be bfloat16, float16, float32 or float64, not {dtype}")


# The dispatcher would convert some of what is not listed, and raise RuntimeError for the rest.
_OPTION_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "alpha": ((Real, torch.SymInt, torch.SymFloat), "a number"),
    "beta": ((Real, torch.SymInt, torch.SymFloat), "a number"),
    "precision": ((str,), "a string"),
    "config": ((str, type(None)), "a string or None"),
    "batch_invariant": ((bool,), "True or False"),
    "max_sms": ((Integral, type(None)), "a count or None"),
}


def check_options(options: dict[str, Any]) -> None:
    for name, (types, wanted) in _OPTION_TYPES.items():
        if name in options and not isinstance(options[name], types):
            raise TypeError(f"{name} must be {wanted}, not {type(options[name]).__name__}")


def is_dense(tensor: Tensor) -> bool:
    # Dynamo refuses to read a gradient's layout in a backward, and traces no sparse tensor.
    return not tensor.is_nested and (
        torch.compiler.is_dynamo_compiling() or tensor.layout == torch.strided
    )


def default_result(factor: Tensor) -> torch.dtype:
    return torch.int32 if factor.dtype == torch.int8 else factor.dtype


def check_tensor(tensor: Any, name: str) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    if not is_dense(tensor):
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")


def result_of(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    linear: bool,
    options: dict[str, Any],
    check_types: bool = True,
) -> list[int]:
    """Checks a product, and returns the shape of its result."""
    names = names_of(linear)
    for name, tensor in ((names[1], b), (names[2], c)):
        check_device(tensor, name, a, names[0])
    if check_types:
        _check_types(a, b, c, options.get("out_dtype") or default_result(a), names)
    shape = _result_shape(a.shape, b.shape, linear)
    if c is None:
        if options.get("beta", 0) != 0:
            raise ValueError("beta is not 0, so c must be given")
    else:
        check_broadcast(c, names[2], shape)
    return shape


def named_inputs(call: Call) -> list[tuple[str, Any]]:
    first, second = names_of(call.linear)[:2]
    named = [("c", call.c), ("bias", call.bias), ("residual", call.residual)]
    named += zip(call.names, call.tensors, strict=True)
    for coding in (call.a_coding, call.b_coding):
        if coding is not None:
            named += zip(Coding._fields[:3], coding[:3], strict=True)
    return [(first, call.a), (second, call.b), *[pair for pair in named if pair[1] is not None]]


def result_of_fused(call: Call) -> tuple[list[int], torch.dtype]:
    """Checks a call that has no `out`. Returns the shape of its result, and its addends' type."""
    first, second = names_of(call.linear)[:2]
    for name, tensor in named_inputs(call):
        check_device(tensor, name, call.a, first)
    dtype = _fused_type(call)
    shapes = shape_of(call.a, call.a_coding), shape_of(call.b, call.b_coding)
    shape = sums = _result_shape(*shapes, call.linear)
    if call.gate is not None:
        if sums[-1] % 2 != 0:
            raise ValueError(f"{second} has shape {text_of(shapes[1])}, but a gate needs an even N")
        shape = [*sums[:-1], sums[-1] // 2]
    if call.c is None and call.beta != 0:
        raise ValueError("beta is not 0, so c must be given")
    for name, addend in (("c", call.c), ("bias", call.bias), ("residual", call.residual)):
        if addend is not None:
            if addend.dtype != dtype:
                raise TypeError(f"{name} is {addend.dtype}, but this result needs {dtype}")
            check_broadcast(addend, name, sums if name == "bias" else shape)
    for name, tensor in zip(call.names, call.tensors, strict=True):
        if tensor.dtype not in _NARROW_RESULTS:
            raise TypeError(f"{name} is {tensor.dtype}, but must be bfloat16, float16 or float32")
        check_broadcast(tensor, name, shape)
    return shape, dtype


def _fused_type(call: Call) -> torch.dtype:
    names = names_of(call.linear)
    asked = None if call.out_dtype is None else checked_dtype(call.out_dtype)
    if call.d_coding is not None:
        asked = torch.bfloat16
    if call.a_coding is not None and call.b_coding is not None:
        if asked is None or asked not in _NARROW_RESULTS:
            raise TypeError(f"two Quantized give bfloat16, float16 or float32, not {asked}")
        return asked
    a, b = call.a, call.b
    if call.a_coding is not None:
        a, names = b, (names[1], *names[1:])
    elif call.b_coding is not None:
        b = a
    if a.dtype == torch.float64 and (call.a_coding is not None or call.b_coding is not None):
        raise TypeError(f"{names[0]} is float64, which cannot meet a Quantized")
    result: torch.dtype = asked or a.dtype
    _check_types(a, b, None, result, names, "out_dtype" if call.d_coding is None else "out_format")
    if result == torch.float64 and call.activation not in (None, "relu"):
        raise ValueError(f"{call.activation} is computed in float32, so float64 cannot have it")
    return result


def check_out(
    a: Tensor, b: Tensor, c: Tensor | None, out: Tensor, linear: bool, options: dict[str, Any]
) -> None:
    """Checks a product whose result goes to `out`."""
    names = names_of(linear)
    if options["out_dtype"] not in (None, out.dtype):
        raise TypeError(f"out is {out.dtype}, but out_dtype is {options['out_dtype']}")
    _check_types(a, b, c, out.dtype, names, "out")
    check_destination(out, result_of(a, b, c, linear, options, check_types=False), a, names[0])


def check_destination(out: Tensor, shape: list[int], first: Tensor, first_name: str) -> None:
    check_device(out, "out", first, first_name)
    check_out_shape(out, shape)
    if torch.compiler.is_dynamo_compiling():  # it hides a backward's strides; copy_ checks them too
        return
    if any(stride == 0 and out.size(i) > 1 for i, stride in enumerate(out.stride())):
        raise ValueError("out has a stride of 0, which makes its elements overlap")


def _can_give(given: torch.dtype, result: torch.dtype) -> bool:
    if given == torch.int8:
        return result == torch.int32
    return result == given or (given.itemsize == 2 and result in _NARROW_RESULTS)


_NARROW_RESULTS = (torch.bfloat16, torch.float16, torch.float32)


def check_device(tensor: Tensor | None, name: str, first: Tensor, first_name: str) -> None:
    if tensor is not None and tensor.device != first.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but {first_name} is on {first.device}: "
            "they must be on one device"
        )


def _check_types(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    result: torch.dtype,
    names: Sequence[str],
    result_name: str = "out_dtype",
) -> None:
    if torch.int8 in (a.dtype, b.dtype):
        if (a.dtype, b.dtype, result) != (torch.int8, torch.int8, torch.int32):
            raise TypeError("plain int8 meets only int8, and gives int32: scales need a Quantized")
    elif a.dtype not in DTYPE_NAMES:
        raise TypeError(f"{names[0]} must hold bfloat16, float16, float32 or float64")
    if a.dtype != b.dtype:
        raise TypeError(
            f"{names[0]} is {a.dtype}, but {names[1]} is {b.dtype}: they must have one type"
        )
    if not _can_give(a.dtype, result):
        raise TypeError(
            f"{names[0]} is {a.dtype}, but {result_name} is {result}, which it cannot give"
        )
    if c is not None and c.dtype != result:
        raise TypeError(f"{names[2]} is {c.dtype}, but must have the result's type, {result}")


def _result_shape(a: Sequence[int], b: Sequence[int], linear: bool) -> list[int]:
    def mismatch(reason: str) -> ValueError:
        first, second = names_of(linear)[:2]
        return ValueError(
            f"{first} has shape {text_of(a)} and {second} has shape {text_of(b)}: {reason}"
        )

    if len(a) == 0 or len(b) == 0:
        raise mismatch("each needs at least one dimension")
    if linear and len(b) != 2:
        raise mismatch("the weight must have 2 dimensions")
    k, columns = (b[-1], b[:-1]) if linear or len(b) == 1 else (b[-2], b[-1:])
    if a[-1] != k:
        raise mismatch("their inner sizes differ")
    batch, shorter = (list(a[:-2]), b[:-2]) if len(a) >= len(b) else (list(b[:-2]), a[:-2])
    for i in range(1, len(shorter) + 1):
        if batch[-i] == 1:
            batch[-i] = shorter[-i]
        elif shorter[-i] != 1 and shorter[-i] != batch[-i]:
            raise mismatch("their batch dimensions do not broadcast")
    return [*batch, *a[-2:-1], *columns]
