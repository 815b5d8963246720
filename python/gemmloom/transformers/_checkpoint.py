"""Moves a checkpoint's tensors into a model. Each must be used, and each weight must be given."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

import gemmloom.torch
from gemmloom.transformers._schemes import Scheme

# Activations are scaled as they come, and the attention's cache stays in floats.
_UNUSED = re.compile(
    r"\.(input_(global_)?scale(_ub)?|(input|k|v)_zero_point|(activation|[qkv]|prob)_scale|inv_freq)$"
)
_SIGNS_OF_CODES = {"qweight", "weight_scale", "weight_scale_inv", "blocks"}
# The layers that one of transformers' stacks is made from.
_EXPERT_LAYERS: dict[str, list[tuple[str, ...]]] = {
    "gate_up_proj": [("gate_proj", "up_proj"), ("w1", "w3")],
    "down_proj": [("down_proj",), ("w2",)],
}


class Checkpoint:
    def __init__(self, folder: Path, scheme: Scheme, device: torch.device) -> None:
        index, files = folder / "model.safetensors.index.json", {"model.safetensors"}
        if index.exists():
            files = set(json.loads(index.read_text())["weight_map"].values())
        self._scheme, self._device = scheme, device
        # By the model's name for a module, and then for a tensor: its file, and its name there.
        self._places: dict[str, dict[str, tuple[Any, str]]] = defaultdict(dict)
        for file in sorted(files):
            if not (folder / file).is_file():
                raise ValueError(f"{folder} lacks {file}: the weights must be safetensors")
            opened: Any = safe_open(folder / file, "pt")
            for key in opened.keys():  # noqa: SIM118
                if not _UNUSED.search(key):
                    module, _, tensor = re.sub(r"_(blocks|scales)$", r".\1", key).rpartition(".")
                    self._places[module][tensor] = opened, key

    def fill(self, model: Any) -> None:
        modules = dict(model.named_modules())
        if not any("block_sparse_moe" in name for name in modules):  # Mixtral's older name
            self._places = {
                name.replace(".block_sparse_moe", ".mlp"): x for name, x in self._places.items()
            }
        stored = {key.rpartition(".")[::2] for key in model.state_dict()}
        buffers = {key.rpartition(".")[::2] for key, _ in model.named_buffers()} & stored
        absent = [f"{name}.{key}" for name, key in buffers if key not in self._places.get(name, ())]
        for name, module in modules.items():
            try:
                self._fill(name, module)
            except (TypeError, ValueError) as error:
                raise ValueError(f"cannot load {name}: {error}") from error
        if any(parameter.is_meta for parameter in model.parameters()):
            model.tie_weights()
        missing = [name for name, x in model.named_parameters() if x.is_meta]
        if missing := missing + absent:
            raise ValueError(f"the checkpoint lacks {len(missing)} tensors, such as {missing[0]}")

        def is_for_drafts(name: str) -> bool:  # some have layers after the last, to predict more
            found = re.search(r"\.layers\.(\d+)\b", name)
            return found is not None and int(found[1]) >= model.config.num_hidden_layers

        for name, left in self._places.items():
            if not is_for_drafts(name):
                raise ValueError(f"the model has no place for {name}.{next(iter(left))}")

    def _read(self, name: str) -> dict[str, Tensor]:
        places = self._places.pop(name, {})
        return {x: file.get_tensor(key).to(self._device) for x, (file, key) in places.items()}

    def _weight(self, name: str, tensors: dict[str, Tensor]) -> tuple[Any, str | None]:
        if _SIGNS_OF_CODES & tensors.keys():
            return self._scheme(name, tensors)
        return tensors.pop("weight", None), None

    def _fill(self, name: str, module: nn.Module) -> None:
        tensors, input_format = self._read(name), None
        weights: dict[str, Any] = {}
        if hasattr(module, "is_transposed"):
            for stack in _EXPERT_LAYERS.keys() - tensors.keys():
                weights[stack], input_format = self._stack(name, stack, getattr(module, stack))
        else:
            weights["weight"], input_format = self._weight(name, tensors)
        coded = {x: weight for x, weight in weights.items() if type(weight) is gemmloom.Quantized}
        tensors |= {x: weight for x, weight in weights.items() if isinstance(weight, Tensor)}

        own: dict[str, Tensor] = dict(module.named_parameters(recurse=False))
        own |= module.named_buffers(recurse=False)
        for key, tensor in tensors.items():
            if key not in own:
                _require_nothing({key: tensor})
            elif tensor.shape != own[key].shape or tensor.itemsize < 2 <= own[key].itemsize:
                wanted = f"{own[key].dtype} of {tuple(own[key].shape)}"
                raise ValueError(f"{key} is {tensor.dtype} of {tuple(tensor.shape)}, not {wanted}")
            elif isinstance(own[key], nn.Parameter):
                setattr(module, key, nn.Parameter(tensor.to(own[key].dtype)))
            else:
                setattr(module, key, tensor)
        if coded:
            gemmloom.torch.set_quantized(module, input_format=input_format, **coded)

    def _stack(self, name: str, stack: str, like: Tensor) -> tuple[Any, str | None]:
        if whole := self._read(f"{name}.{stack}"):
            found = self._scheme(f"{name}.{stack}", whole)
            _require_nothing(whole)
            return found
        layers = next((x for x in _EXPERT_LAYERS[stack] if f"{name}.0.{x[0]}" in self._places), ())
        parts, input_format = [], None
        for layer in (f"{name}.{expert}.{x}" for expert in range(len(like)) for x in layers):
            tensors = self._read(layer)
            weight, input_format = self._weight(layer, tensors)
            if weight is None:
                raise ValueError(f"the checkpoint lacks {layer}")
            _require_nothing(tensors)
            parts.append(weight)
        is_fp8 = input_format is not None and input_format.startswith("fp8")
        return _stacked(parts, len(like)) if parts else None, input_format if is_fp8 else None


def _require_nothing(left: dict[str, Tensor]) -> None:
    for name, tensor in left.items():
        if name != "bias" or tensor.any():  # some packers give every layer a bias, of zeros
            raise ValueError(f"the model has no place for its {name}")


def _stacked(parts: list[Any], experts: int) -> Any:
    """Each expert's layers, one above the other."""
    first = parts[0]

    def stack(tensors: list[Tensor]) -> Tensor:
        return torch.unflatten(torch.cat(tensors), 0, (experts, -1))

    def outline(x: Any) -> Any:
        return x.shape, getattr(x, "format", None), getattr(x, "block", None)

    if any(outline(part) != outline(first) for part in parts):
        raise ValueError("its experts differ in their shapes or formats")
    if isinstance(first, Tensor):
        return stack(parts)
    if any(part.group_index is not None for part in parts):
        raise ValueError("gemmloom cannot run experts with act-order")
    rows, height = first.shape[0], first.block[0] or first.shape[0]
    kept = height if first.block[0] and rows % height == 0 else 1

    def grids(grids: list[Tensor], height: int, kept: int) -> Tensor:
        return stack([x.repeat_interleave(height // kept, 0)[: rows // kept] for x in grids])

    zeros = outer = None
    if any(part.zero_point is not None for part in parts):
        usual = torch.full_like(first.scale, 8 * (first.format == "int4"), dtype=torch.int8)
        zeros = [usual if x.zero_point is None else x.zero_point for x in parts]
    if first.outer_scale is not None:
        outer = stack([part.outer_scale.expand(rows, 1) for part in parts])
    return gemmloom.Quantized(
        stack([part.data for part in parts]),
        grids([part.scale for part in parts], height, kept),
        format=first.format,
        block=(kept, first.block[1]),
        zero_point=zeros and grids(zeros, height, kept),
        outer_scale=outer,
    )
