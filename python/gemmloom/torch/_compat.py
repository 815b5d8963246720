"""Every private name of PyTorch, and of the libraries on it, that gemmloom uses."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import _C, Tensor, nn
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as _modules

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


_Function = TypeVar("_Function", bound=Callable[..., Any])


def constant(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant
def is_exporting() -> bool:
    """Dynamo may take PyTorch's own function for true in torch.compile too."""
    return torch.compiler.is_exporting()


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


def unregister(library: Any) -> None:
    library._destroy()


def has_hooks(module: nn.Module) -> bool:
    """Whether calling it does more than its class's forward, where no gradient is needed."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or "forward" in module.__dict__
    )


def has_any_hooks(module: nn.Module) -> bool:
    """Whether calling it does more than its class's forward, where a gradient is needed."""
    return has_hooks(module) or bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
    )


def buffers_of(module: nn.Module) -> dict[str, Any]:
    """As attributes, each takes a microsecond to find."""
    return module._buffers


def wrapped_forward(module: nn.Module) -> str | None:
    """The attribute in which accelerate's hooks keep the module's own forward, if they do."""
    inner = getattr(module.__dict__.get("_old_forward"), "__func__", None)
    return "_old_forward" if inner is type(module).forward else None


def gated(experts: Any, sums: Tensor) -> Tensor:
    """What transformers' experts do between their two products."""
    result: Tensor = experts._apply_gate(sums)
    return result


class Convertible(nn.Module):
    """Lets a module take part in `to`, `cuda`, `half` and their like."""

    def _convert(self, tensor: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
        return convert(tensor)

    def _arrange(self) -> None:
        """Its tensors may be new ones."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(lambda tensor: self._convert(tensor, fn), recurse)  # type: ignore[no-untyped-call]
        self._arrange()
        return self
