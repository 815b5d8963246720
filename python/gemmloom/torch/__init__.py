"""PyTorch modules that run on gemmloom. Importing this also registers torch.ops.gemmloom."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gemmloom._arrays import register
from gemmloom._ops.op import Precision
from gemmloom._ops.product import linear
from gemmloom._quantized import Quantized
from gemmloom._torch_support import require_supported_torch

require_supported_torch()

from gemmloom.torch._dispatch import TORCH, register_sharding_if_used  # noqa: E402

__all__ = ["Linear", "swap_linears"]

_Model = TypeVar("_Model", bound=nn.Module)

_FLOATS = torch.bfloat16, torch.float16, torch.float32, torch.float64

register("torch", "Tensor", TORCH)
torch.serialization.add_safe_globals([Quantized])
register_sharding_if_used()


class Linear(nn.Linear):
    """A torch.nn.Linear that calls `gemmloom.linear`, and takes its options."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        out_dtype: torch.dtype | None = None,
        precision: Precision = "exact",
        config: str | None = None,
        batch_invariant: bool = False,
        max_sms: int | None = None,
    ) -> None:
        options = _checked_options(out_dtype, precision, config, batch_invariant, max_sms)
        super().__init__(in_features, out_features, bias, device, dtype)
        self._gemmloom_options = options

    def forward(self, input: Tensor) -> Tensor:
        options = self._gemmloom_options
        bias: Tensor | None = self.bias
        if bias is not None and "out_dtype" in options:
            bias = bias.to(options["out_dtype"])
        result: Tensor = linear(input, self.weight, bias, **options)
        return result

    def extra_repr(self) -> str:
        options = [f"{name}={value!r}" for name, value in self._gemmloom_options.items()]
        return ", ".join([super().extra_repr(), *options])

    def _get_name(self) -> str:
        """Lets a printed model show which of its layers were swapped."""
        return "gemmloom.torch.Linear" if type(self) is Linear else type(self).__name__


def swap_linears(
    model: _Model,
    *,
    out_dtype: torch.dtype | None = None,
    precision: Precision = "exact",
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> _Model:
    """Makes each torch.nn.Linear in `model` a `Linear` with these options, and returns `model`.

    Layers stay the same objects, with their parameters and hooks. Those that are already swapped
    take the new options. Subclasses, layers with a `forward` of their own, and weights that
    gemmloom cannot multiply are left alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    options = _checked_options(out_dtype, precision, config, batch_invariant, max_sms)
    layers: list[Any] = [layer for layer in model.modules() if _can_swap(layer)]
    for layer in layers:
        layer.__class__ = Linear
        layer._gemmloom_options = dict(options)
    return model


def _can_swap(layer: Any) -> bool:
    if type(layer) not in (nn.Linear, Linear) or "forward" in vars(layer):
        return False
    # Other subclasses, such as quantised weights, work by intercepting PyTorch's own linear.
    weight = layer.weight
    kind = type(weight)
    is_dense = kind in (nn.Parameter, Tensor) or kind.__name__ in ("DTensor", "FakeTensor")
    return is_dense and weight.layout == torch.strided and weight.dtype in _FLOATS


def _checked_options(
    out_dtype: torch.dtype | None,
    precision: Precision,
    config: str | None,
    batch_invariant: bool,
    max_sms: int | None,
) -> dict[str, Any]:
    """The options that differ from their defaults."""
    if out_dtype is not None and out_dtype not in _FLOATS:
        raise TypeError(
            f"out_dtype must be torch.bfloat16, float16, float32 or float64, not {out_dtype!r}"
        )
    options: dict[str, Any] = {
        "out_dtype": out_dtype,
        "precision": precision,
        "config": config,
        "batch_invariant": batch_invariant,
        "max_sms": max_sms,
    }
    # An empty product refuses bad options now, and not in the middle of a forward pass.
    nothing = torch.empty(0, 0, dtype=out_dtype or torch.float32, device="cpu")
    with torch.autocast("cpu", enabled=False):
        linear(nothing, nothing, **options)
    defaults = linear.__kwdefaults__ or {}
    return {name: value for name, value in options.items() if value != defaults[name]}
