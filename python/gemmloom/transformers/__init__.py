"""Runs transformers' quantised checkpoints, with no other quantisation package."""

import os
import threading
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import nn

import gemmloom.torch
from gemmloom.transformers._checkpoint import Checkpoint
from gemmloom.transformers._schemes import scheme_in

__all__ = ["from_pretrained"]


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """Returns a causal language model, swapped and ready for inference.

    Quantised weights go from the files to the device, and are never widened in memory.

    Args:
        name_or_path: A folder, or a model on the Hugging Face hub. Its weights are safetensors.
        device: By default the current GPU, if there is one.
        dtype: Of all that is not quantised. By default the checkpoint's if that has 16 bits, and
            otherwise bfloat16.
        options: For `gemmloom.torch.swap_linears`.

    Raises:
        ValueError: The scheme is one that gemmloom lacks, or the tensors do not fit the model.
    """
    folder = Path(name_or_path)
    if not folder.is_dir():
        folder = _download(str(name_or_path), revision)
    config: Any = transformers.AutoConfig.from_pretrained(folder)
    scheme = scheme_in(vars(config).pop("quantization_config", None), folder)
    if dtype is None:
        dtype = torch.float16 if config.dtype == torch.float16 else torch.bfloat16
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    models: Any = transformers.AutoModelForCausalLM
    if scheme is None:
        model = models.from_pretrained(folder, dtype=dtype)
    else:
        model = _without_weights(models, config, dtype)
        Checkpoint(folder, scheme, place).fill(model)
        if (folder / "generation_config.json").exists():
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return gemmloom.torch.swap_linears(model.to(place).eval(), **options)


def _download(name: str, revision: str | None) -> Path:
    """A scheme is refused before its weights are fetched."""

    def fetch(*patterns: str) -> Path:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=[*patterns])
        )

    folder = fetch("*config.json", "model.safetensors.index.json")
    config = transformers.AutoConfig.from_pretrained(folder)
    scheme_in(getattr(config, "quantization_config", None), folder)
    return fetch("model*.safetensors")


def _without_weights(models: Any, config: Any, dtype: torch.dtype) -> nn.Module:
    """Its buffers are real, since some are computed and not stored."""
    thread = threading.get_ident()

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        if threading.get_ident() != thread or parameter.is_meta:
            return None
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        model: nn.Module = models.from_config(config, dtype=dtype)
    return model
