"""Every private name of PyTorch that gemmloom uses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import _C, Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling

from gemmloom._arrays import find_kind, kind_of

# It behaves as the derivative of one of PyTorch's own operators. torch.library.register_autograd
# would drop forward-mode tangents without a word, and fails under torch.func.
Derivative: Any = _SingleLevelFunction
increment_version = _C._increment_version
transforms_are_active = _C._are_functorch_transforms_active
any_autocast = _C._is_any_autocast_enabled
PYTHON_KEY = _C.DispatchKey.Python

_in_function_mode, _dispatch_modes = (
    _C._is_torch_function_mode_enabled,
    _C._len_torch_dispatch_stack,
)
_is_tracing = _C._is_tracing
_AUTOCAST_KEYS = _C.DispatchKeySet(_C.DispatchKey.AutocastCPU) | _C.DispatchKeySet(
    _C.DispatchKey.AutocastCUDA
)

# torch.compile traces this instead. It would guard on the cache, and so compile again when that
# changed, and it refuses to fill the cache inside a checkpoint.
kind_of._torchdynamo_inline = find_kind  # type: ignore[attr-defined]


def must_dispatch(may_cast: bool) -> bool:
    """Whether any mode has to see the call. Dynamo must meet its own test first."""
    return bool(
        is_dynamo_compiling()
        or _in_function_mode()
        or forward_ad._current_level >= 0
        or _dispatch_modes()
        or transforms_are_active()
        or _is_tracing()
        or (may_cast and any_autocast())
    )


def maker(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Callable[[], Any]:
    """As compiled code does, in a third of the time of torch.empty."""
    guards: Any = _C._dynamo.guards
    if device.type == "cpu":
        return partial(guards._empty_strided_cpu, shape, strides, dtype)
    on_current, current, index = guards._empty_strided_cuda, _C._cuda_getDevice, device.index

    def make() -> Any:
        if current() == index:
            return on_current(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return make


def is_in_compile() -> bool:
    """Even within a fake kernel."""
    return torch._guards.CompileContext.try_get() is not None


def has_memory(tensor: Tensor) -> bool:
    return _C._has_storage(tensor) and not (
        tensor.is_meta or tensor.is_nested or tensor._is_zerotensor()
    )


def has_tangent(tensor: Tensor) -> bool:
    level = forward_ad._current_level
    return level >= 0 and torch._unpack_dual(tensor, level)[1] is not None


def primal(tensor: Tensor) -> Tensor:
    return torch._unpack_dual(tensor, forward_ad._current_level)[0]


def with_tangents() -> Any:
    return forward_ad._set_fwd_grad_enabled(True)


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS)


def below_autograd(operator: Any, keys: Any, arguments: Any, options: Any) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & _C._after_autograd_keyset, *arguments, **options)


def record(derivative: Any, forward: Callable[[], Any], *arguments: Any) -> Any:
    """Applies a Derivative, whose first argument is the function that gives its result."""
    modes = torch.is_grad_enabled(), _C._is_fwd_grad_enabled()

    def in_outer_modes() -> Any:
        # A function's forward turns both modes off, but an outer torch.func transform needs them.
        with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):
            return forward()

    with enable_single_level_autograd_function():
        return derivative.apply(in_outer_modes, *arguments)


def example_of(size: Any) -> Any:
    """A value that a symbolic size may have. Asking adds no guard."""
    if not isinstance(size, torch.SymInt):
        return size
    expression, hint = size.node.expr, size.node.hint
    if hint is not None:
        return int(hint)
    environment = size.node.shape_env
    newer = hasattr(environment, "backed_var_to_val")
    known = environment.backed_var_to_val if newer else environment.var_to_val
    # Only the data shows the other symbols.
    return int(expression.subs({x: known.get(x, 64) for x in expression.free_symbols}))
