"""What the operations that are built on products share: their options, and the rules for types.

An Operation's `describe` sees real arrays and torch's fake ones alike, so it has the only copy of
the operation's rules in Python.
"""

from collections.abc import Callable, Sequence
from typing import Any

from gemmloom._arrays import Arrays, kind_of
from gemmloom._calls import Arguments, Operation, Result
from gemmloom._conversions import FLOATS
from gemmloom._fused import read_activation
from gemmloom._quantized import check_dtype
from gemmloom._shapes import check_broadcast

ALL_FLOATS = (*FLOATS, "float64")
FACTORS = {"alpha": "float", "beta": "float"}
ACTIVATION = {"activation": "str?", "expression": "str?", "names": "str[]"}
_SHARED = {
    "out_dtype": "str?",
    "precision": "str",
    "config": "str?",
    "batch_invariant": "bool",
    "max_sms": "int?",
}


def define(
    name: str,
    arrays: dict[str, str],
    options: dict[str, str],
    describe: Callable[[Arrays, Arguments], list[Result]],
) -> Operation:
    return Operation(name, arrays, options | _SHARED, describe)


def run(
    operation: Operation,
    call: Arguments,
    out: Any,
    out_dtype: Any,
    options: tuple[str, str | None, bool, int | None],
) -> list[Any]:
    """`options` are precision, config, batch_invariant and max_sms."""
    inputs = operation.inputs(call)
    for name, array in inputs:
        check_array(array, name)
    kind = kind_of(inputs[0][1])
    dtype = None if out_dtype is None else kind.dtype_name(out_dtype)
    if out is not None:
        found = check_dtype(out, "out", ALL_FLOATS)
        if dtype not in (None, found):
            raise TypeError(f"out is {found}, but out_dtype is {dtype}")
        dtype = found
    shared = dict(zip(_SHARED, (dtype, *options), strict=True))
    return kind.operate(operation, {**call, **shared}, out)


def factors(alpha: float, beta: float | None, c: Any) -> Arguments:
    return {"alpha": alpha, "beta": float(c is not None) if beta is None else beta, "c": c}


def check_array(array: Any, name: str) -> None:
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise TypeError(f"{name} must be an array, not {type(array).__name__}")


def activation_arguments(activation: Any, like: Any) -> Arguments:
    name, expression, names, tensors = read_activation(activation, kind_of(like), like)
    return {"activation": name, "expression": expression, "names": names, "tensors": list(tensors)}


def result_dtype(call: Arguments, floats: Sequence[tuple[str, Any]]) -> str:
    """`floats` are the factors that are not codes, with their names."""
    asked: str | None = "bfloat16" if call.get("out_coding") else call["out_dtype"]
    dtypes = [check_dtype(array, name, ALL_FLOATS) for name, array in floats]
    for (name, _), dtype in zip(floats, dtypes, strict=True):
        if dtype != dtypes[0]:
            raise TypeError(
                f"{floats[0][0]} is {dtypes[0]}, but {name} is {dtype}: they must have one type"
            )
    name, given = (floats[0][0], dtypes[0]) if floats else ("each factor", "a Quantized")
    result = asked or given
    if result not in ((given,) if given in ("float32", "float64") else FLOATS):
        raise TypeError(f"{name} is {given}, which cannot give a result of {result}")
    return result


def check_addend(call: Arguments, name: str, dtype: str, shape: Sequence[int]) -> None:
    if call[name] is not None:
        check_dtype(call[name], name, [dtype], ", as the result is")
        check_broadcast(call[name], name, shape)
    elif name == "c" and call["beta"] != 0:
        raise ValueError("beta is not 0, so c must be given")


def check_epilogue_tensors(call: Arguments, shape: Sequence[int]) -> None:
    for name, tensor in zip(call["names"], call["tensors"], strict=True):
        check_dtype(tensor, name, FLOATS)
        check_broadcast(tensor, name, shape)
