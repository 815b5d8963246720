"""Every name of vLLM's that the plug-in uses, and every place where it steps in."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from vllm import envs
from vllm.config import get_current_vllm_config_or_none
from vllm.logger import init_logger
from vllm.model_executor.kernels import linear as kernels
from vllm.model_executor.kernels.linear.fp8.block_base import Fp8BlockLinearKernel
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)
from vllm.model_executor.model_loader import utils as loading
from vllm.model_executor.utils import replace_parameter
from vllm.platforms import current_platform
from vllm.scalar_type import scalar_types

__all__ = [
    "Fp8BlockLinearKernel",
    "FusedMoEMethodBase",
    "UnquantizedEmbeddingMethod",
    "UnquantizedLinearMethod",
    "current_platform",
    "kernels",
    "quant_utils",
    "replace_parameter",
    "scalar_types",
]

logger = init_logger("vllm.gemmloom")


def _after(owner: Any, name: str, then: Callable[..., Any]) -> None:
    """`then` is given the result and the arguments, and returns the result."""
    stock = getattr(owner, name)

    @wraps(stock)
    def extended(*arguments: Any, **named: Any) -> Any:
        return then(stock(*arguments, **named), *arguments, **named)

    setattr(owner, name, extended)


def is_batch_invariant() -> bool:
    return bool(envs.VLLM_BATCH_INVARIANT)


def add_to_compile_key(text: str) -> None:
    """The key is made of vLLM's variables, and knows nothing of plug-ins."""
    envs.environment_variables["VLLM_GEMMLOOM"] = lambda: text


def offer_kernels(by_scheme: dict[str, Any]) -> None:
    """`register_linear_kernel` would put them last, and cannot reach weight-only schemes."""

    def with_ours(stock: list[Any], *_: Any, quantization: str, **__: Any) -> list[Any]:
        is_free = kernels._get_linear_backend(quantization=quantization) == "auto"
        return [by_scheme[quantization], *stock] if is_free and quantization in by_scheme else stock

    _after(kernels, "_resolve_backend_kernels", with_ours)


def offer_dense(stock: Any, ours: Any, suits: Callable[[Any], bool]) -> None:
    """This reaches every subclass of the layers, which `register_oot` would need by name."""
    process = stock.process_weights_after_loading

    @wraps(process)
    def process_or_swap(method: Any, layer: Any) -> None:
        config = get_current_vllm_config_or_none()
        is_free = config is not None and config.kernel_config.linear_backend == "auto"
        if type(method) is stock and is_free and suits(layer):
            layer.quant_method = ours()
        else:
            process(method, layer)

    stock.process_weights_after_loading = process_or_swap


def offer_experts(choose: Callable[[Any, Any], Any]) -> None:
    """`choose` is given each layer and its method, before the weights are made."""
    _after(
        RoutedExperts, "_get_quant_method", lambda method, layer, *_, **__: choose(layer, method)
    )


def after_loading(then: Callable[[Any], None]) -> None:
    _after(loading, "finalize_model_weights", lambda _, model, *__, **___: then(model))


def has_bias(experts: Any, name: str) -> bool:
    """Some methods make one whether the checkpoint has it or not."""
    return bool(experts.moe_config.has_bias or name in experts._loaded_expert_biases)


def products(model: Any) -> Iterator[tuple[Any, bool]]:
    """Each layer that multiplies, and whether it has experts."""
    for layer in model.modules():
        if isinstance(layer, (LinearBase, ParallelLMHead, RoutedExperts)):
            yield layer, isinstance(layer, RoutedExperts)


def kernel_of(layer: Any) -> Any:
    """Whatever runs it: a kernel that its scheme or its method holds, or else the method."""
    holder = getattr(layer, "scheme", None) or layer.quant_method
    held = [x for x in vars(holder).values() if isinstance(x, kernels.LinearKernel)]
    return held[0] if held else holder
