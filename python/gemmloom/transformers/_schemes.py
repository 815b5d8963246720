"""What a checkpoint's configuration says of its quantised layers."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from torch import Tensor

import gemmloom

Settings = dict[str, Any]
# It takes from a layer's tensors those that it reads, and gives the weight and its input format.
Scheme = Callable[[str, dict[str, Tensor]], tuple[gemmloom.Quantized, str | None]]


def scheme_in(settings: Settings | None, folder: Path) -> Scheme | None:
    if settings is None and (beside := folder / "hf_quant_config.json").exists():
        settings = {"quant_method": "modelopt", **json.loads(beside.read_text())}
    if settings is None:
        return None
    method = str(settings.get("quant_method")).lower()
    if method not in _METHODS:
        _refuse(f"the quant_method {method!r}", f": it runs {', '.join(_METHODS)}")
    return _METHODS[method](settings)


def _refuse(what: str, hint: str = "") -> NoReturn:
    raise ValueError(f"gemmloom cannot run {what}{hint}")


def _require(method: str, settings: Settings, key: str, *allowed: Any) -> Any:
    """The first that is allowed is the default."""
    value = settings.get(key, allowed[0])
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        _refuse(f"{method} with {key} {value!r}")
    return value


def _take(tensors: dict[str, Tensor], *names: str) -> list[Tensor]:
    if missing := [name for name in names if name not in tensors]:
        raise ValueError(f"it lacks {' and '.join(missing)}")
    return [tensors.pop(name) for name in names]


def _fp8(settings: Settings) -> Scheme:
    _require("fp8", settings, "fmt", "e4m3")
    block = settings.get("weight_block_size")

    def read(name: str, tensors: dict[str, Tensor]) -> tuple[gemmloom.Quantized, str | None]:
        scale = "weight_scale_inv" if "weight_scale_inv" in tensors else "weight_scale"
        weight = gemmloom.from_compressed_tensors(*_take(tensors, "weight", scale), block=block)
        return weight, "fp8_e4m3"

    return read


def _awq(settings: Settings) -> Scheme:
    _require("awq", settings, "bits", 4)
    _require("awq", settings, "zero_point", True, False)
    for key in ("version", "format"):
        _require("awq", settings, key, "gemm")
    return lambda _, tensors: (
        gemmloom.from_awq(*_take(tensors, "qweight", "qzeros", "scales")),
        None,
    )


def _gptq(settings: Settings) -> Scheme:
    _require("gptq", settings, "bits", 4, 8)
    _require("gptq", settings, "is_marlin_format", False)
    _require("gptq", settings, "rotation", None)
    key = "checkpoint_format" if "checkpoint_format" in settings else "format"
    format = _require("gptq", settings, key, "gptq", "gptq_v2")

    def read(name: str, tensors: dict[str, Tensor]) -> tuple[gemmloom.Quantized, str | None]:
        if settings.get("desc_act") and "g_idx" not in tensors:
            raise ValueError("it has act-order, but lacks g_idx")
        size = None if settings.get("dynamic") else settings.get("group_size")
        qweight, qzeros, scales = _take(tensors, "qweight", "qzeros", "scales")
        return gemmloom.from_gptq(
            qweight, qzeros, scales, tensors.pop("g_idx", None),
            checkpoint_format=format, group_size=size,
        ), None  # fmt: skip

    return read


def _mxfp4(settings: Settings) -> Scheme:
    return lambda _, tensors: (gemmloom.from_mxfp4(*_take(tensors, "blocks", "scales")), None)


def _modelopt(settings: Settings) -> Scheme:
    settings = settings.get("quantization", settings)
    if _require("modelopt", {"quant_algo": None} | settings, "quant_algo", "nvfp4", "fp8") == "fp8":
        return _fp8({})
    return lambda _, tensors: (
        gemmloom.from_modelopt(*_take(tensors, "weight", "weight_scale", "weight_scale_2")),
        None,
    )


_PACKINGS = ("pack", "int", "float", "naive", "mxfp8", "mxfp4-pack", "nvfp4-pack")


def _compressed_tensors(settings: Settings) -> Scheme:
    method, groups = "compressed-tensors", list((settings.get("config_groups") or {}).values())
    formats = None, "dense", "mixed-precision", *[f"{x}-quantized" for x in _PACKINGS]
    if settings.get("transform_config"):
        _refuse(f"{method} with a transform_config")
    _require(f"{method}' sparsity", settings.get("sparsity_config") or {}, "format", "dense")
    for each in (settings, *groups):
        _require(method, each, "format", *formats)
    for group in groups:
        _require(method, group.get("weights") or {}, "num_bits", 4, 8)
    return partial(_compressed_layer, groups)


def _compressed_layer(
    groups: list[Settings], name: str, tensors: dict[str, Tensor]
) -> tuple[gemmloom.Quantized, str | None]:
    def names_it(target: str) -> bool:
        return target == name or (target[:3] == "re:" and re.match(target[3:], name) is not None)

    found = [group for group in groups if any(map(names_it, group["targets"]))]
    found += [group for group in groups if "Linear" in group["targets"]]
    if not found:
        raise ValueError("no group of the configuration has it among its targets")
    weights, inputs = found[0]["weights"], found[0].get("input_activations") or {}
    block = weights.get("block_structure")
    if (weights.get("group_size") or 0) > 0:
        block = 1, weights["group_size"]
    data = "weight_packed" if "weight_packed" in tensors else "weight"
    others = "weight_shape", "weight_zero_point", "weight_g_idx", "weight_global_scale"
    weight = gemmloom.from_compressed_tensors(
        *_take(tensors, data, "weight_scale"),
        block=block,
        **{other: tensors.pop(other, None) for other in others},
    )
    multiplies_codes = (
        weight.format in ("fp8_e4m3", "int8")
        and (inputs.get("num_bits"), inputs.get("type")) == (8, weights.get("type"))
        and inputs.get("symmetric", True)
        and weight.zero_point is None
    )
    return weight, weight.format if multiplies_codes else None


_METHODS: dict[str, Callable[[Settings], Scheme]] = {
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fbgemm_fp8": _fp8,
    "fp8": _fp8,
    "gptq": _gptq,
    "modelopt": _modelopt,
    "mxfp4": _mxfp4,
}
