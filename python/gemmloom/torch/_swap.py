"""Swaps a model's modules in place, and swaps them back."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from gemmloom import _native
from gemmloom._ops import conversions
from gemmloom._ops.op import Precision
from gemmloom._quantized import Quantized
from gemmloom._quantized.coding import FORMATS, format_of
from gemmloom.torch import _compat
from gemmloom.torch._activations import gate_of
from gemmloom.torch._blocks import Block, GatedMlp, block_for
from gemmloom.torch._coded import Coded, as_buffers
from gemmloom.torch._decoder import Decoder, decoder_for
from gemmloom.torch._dispatch import PLAIN_TYPES
from gemmloom.torch._experts import WEIGHTS, CodedExperts, Experts, is_experts
from gemmloom.torch._layers import CodedLayer, Layer, Linear, checked_options
from gemmloom.torch._policy import FLOATS, is_dense, is_faster, is_tuned
from gemmloom.torch._swapped import Swapped, set_class, stock_class

_Model = TypeVar("_Model", bound=nn.Module)
_GROUP = 128  # of int4 codes
_ALIGNED = 32  # a K that is no multiple would be copied in each call


def swap_linears(
    model: _Model,
    *,
    quantize: str | None = None,
    input_format: str | None = None,
    filter: Callable[[str, nn.Module], bool] | None = None,
    fuse: bool = True,
    quiet: bool = False,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    config: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> _Model:
    """Makes the linear layers and experts of `model` call gemmloom, and returns `model`.

    Modules stay the same objects, with their parameters and hooks. Those that are already swapped
    take the new options. On a GPU, every kernel that inference needs is compiled now.

    Args:
        quantize: A format such as "int4", "fp8_e4m3" or "nvfp4", for the weights.
        input_format: An FP8 format in which to train. The weights stay floats.
        filter: Is given each layer's name and module, and says whether to swap it.
        fuse: Whether layers that share an input multiply once. It moves their weights in memory.
        quiet: Prints neither progress nor what was swapped, left and why.
        out_dtype, precision, config, batch_invariant, max_sms: As for `gemmloom.linear`. With any
            of them, a layer calls gemmloom even where PyTorch is faster.
    """
    _require_module(model)
    if quantize is not None:
        format_of(quantize, "quantize")
    if input_format is not None:
        format_of(input_format, "input_format")
        if quantize is not None or not input_format.startswith("fp8"):
            raise ValueError("input_format must be an FP8 format, and cannot go with quantize")
    options = checked_options(
        out_dtype=out_dtype,
        precision=precision,
        config=config,
        batch_invariant=batch_invariant,
        max_sms=max_sms,
    )
    outcomes: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    keep_floats = _reasons_for_floats(model) if quantize or input_format else {}
    for name, module in list(model.named_modules()):
        if not (isinstance(module, nn.Linear) or _is_conv1d(module) or is_experts(module)):
            continue
        verb, reason = "swapped", ""
        if filter is not None and not filter(name, module):
            verb, reason = "left", "the filter says so"
        elif reason := _why_not(module):
            verb = "left"
        else:
            _swap(module, options)
            if (quantize or input_format) and not isinstance(module, Coded):
                if reason := keep_floats.get(module) or _why_not_quantized(module):
                    verb = "kept floats in"
                elif quantize:
                    verb = "quantised"
                    _quantize(module, quantize)
                else:
                    verb = "set FP8 in"
                    vars(module)["_gemmloom_options"]["input_format"] = input_format
        outcomes[verb, type(module).__name__, reason].append(name)

    for name, module in reversed(list(model.named_modules())):
        if isinstance(module, (Block, Decoder)) and stock_class(module) is not type(module):
            set_class(module, None)
        found = (block_for(module) or decoder_for(module)) if fuse else None
        # With options, only training is fused.
        if found and (found[0] is GatedMlp or not (options or input_format)):
            set_class(module, found[0])
            for attribute, value in found[1].items():
                setattr(module, f"_gemmloom_{attribute}", value)
            outcomes["fused", type(module).__name__, ""].append(name)
        if isinstance(module, Swapped):
            module._arrange()

    if not quiet:
        _report(model, outcomes)
    _compile(model, quiet)
    return model


def unswap_linears(model: _Model) -> _Model:
    """Gives every module its own class back, and returns `model`. Quantised weights are decoded."""
    _require_module(model)
    for module in list(model.modules()):
        if isinstance(module, Swapped) and stock_class(module) is not type(module):
            _unswap(module)
    return model


def set_quantized(
    module: _Model, *, input_format: str | None = None, **weights: Quantized
) -> _Model:
    """Gives a layer or transformers' experts these weights in place of its own, and returns it.

    Args:
        input_format: As for `gemmloom.linear`. It applies wherever no gradient is needed.
        weights: `weight`, of (N, K); or `gate_up_proj` and `down_proj`, of (experts, N, K).
    """
    _require_module(module)
    if reason := _why_not(module) or ("it is quantised" if isinstance(module, Coded) else ""):
        raise ValueError(f"this {type(module).__name__} cannot take quantised weights: {reason}")
    names = _weight_names(module)
    if set(weights) != set(names):
        raise TypeError(f"this {type(module).__name__} needs {' and '.join(names)}")
    if input_format is not None:
        format_of(input_format, "input_format")
    stored = {}
    for name, weight in weights.items():
        if type(weight) is not Quantized:
            raise TypeError(f"{name} must be a Quantized, not {type(weight).__name__}")
        if weight.shape != (wanted := tuple(_matrix(module, name).shape)):
            raise ValueError(f"{name} has shape {weight.shape}, but the module needs {wanted}")
        if is_experts(module) and weight.group_index is not None:
            raise ValueError("experts cannot have act-order")
        stored[name] = as_buffers(weight)

    device, dtype = weights[names[0]].data.device, _matrix(module, names[0]).dtype
    _adopt(module, getattr(module, "_gemmloom_options", {}))
    for name, (buffers, _) in stored.items():
        delattr(module, name)
        for part, tensor in buffers.items():
            module.register_buffer(f"{name}_{part}", tensor)
    floats = torch.empty(0, dtype=dtype, device="cpu" if device.type == "meta" else device)
    module.register_buffer("_gemmloom_floats", floats, persistent=False)
    vars(module)["_gemmloom_codings"] = {name: coding for name, (_, coding) in stored.items()}
    vars(module)["_gemmloom_input_format"] = input_format
    set_class(module, CodedExperts if is_experts(module) else CodedLayer)
    return module


def _require_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def _is_conv1d(module: nn.Module) -> bool:
    kind = stock_class(module)
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def _is_transposed(module: Any) -> bool:
    return _is_conv1d(module) or (is_experts(module) and module.is_transposed)


def _weight_names(module: nn.Module) -> tuple[str, ...]:
    return WEIGHTS if is_experts(module) else ("weight",)


def _matrix(module: nn.Module, name: str) -> Tensor:
    weight: Tensor = getattr(module, name).detach()
    return weight.mT if _is_transposed(module) else weight


def _why_not(module: Any) -> str:
    if "forward" in vars(module) and _compat.wrapped_forward(module) is None:
        return "its forward was replaced"
    if isinstance(module, Swapped) and stock_class(module) is type(module):
        return "its class was replaced"
    if isinstance(module, Coded):
        return ""
    if is_experts(module):
        if not module.has_gate or gate_of(partial(_compat.gated, module), module) is None:
            return "its gate is none that gemmloom knows"
    elif stock_class(module) is not nn.Linear and not _is_conv1d(module):
        return "it is not a plain Linear"
    if not all(is_dense(getattr(module, name, None)) for name in _weight_names(module)):
        return "its weight is not dense floats"
    return ""


def _adopt(module: Any, options: dict[str, Any]) -> None:
    module._gemmloom_options, module._gemmloom_transposed = dict(options), _is_transposed(module)
    if is_experts(module):
        module._gemmloom_options.pop("out_dtype", None)
        module._gemmloom_gate = gate_of(partial(_compat.gated, module), module)


def _swap(module: nn.Module, options: dict[str, Any]) -> None:
    _adopt(module, options)
    if not isinstance(module, Coded):
        set_class(
            module, Experts if is_experts(module) else Layer if _is_conv1d(module) else Linear
        )


def _unswap(module: Swapped) -> None:
    weights = module._decode() if isinstance(module, Coded) else {}
    if not weights:
        module._restore()
    set_class(module, None)
    for name, weight in weights.items():
        module.register_parameter(name, weight)


def _reasons_for_floats(model: nn.Module) -> dict[nn.Module, str]:
    """A tied weight would be held twice. Errors in a head or a router change a choice outright."""
    uses = Counter(id(x) for module in model.modules() for x in module.parameters(recurse=False))
    reasons = {}
    for module in model.modules():
        if any(uses[id(x)] > 1 for x in module.parameters(recurse=False) if x.dim() > 1):
            reasons[module] = "its weight is tied"
        if any(map(is_experts, module.children())):
            reasons |= {x: "it routes" for x in module.children() if not is_experts(x)}
    if (head := getattr(model, "get_output_embeddings", lambda: None)()) is not None:
        reasons[head] = "it is the output head"
    return reasons


def _why_not_quantized(module: nn.Module) -> str:
    for name in _weight_names(module):
        weight = getattr(module, name)
        if type(weight) is not nn.Parameter or weight.dtype not in FLOATS[:3]:
            return "its weight is not a plain parameter of 16 or 32 bits"
        if _matrix(module, name).shape[-1] % _ALIGNED:
            return f"its K is no multiple of {_ALIGNED}"
    return "it is offloaded" if weight.is_meta and _compat.has_hooks(module) else ""


def _quantize(module: nn.Module, format: str) -> None:
    weights = {}
    for name in _weight_names(module):
        weight = _matrix(module, name)
        recipe: dict[str, Any] = {} if FORMATS[format].block else {"block": (1, None)}
        if format == "int4":  # scales of the activations' own type are widened fastest
            recipe = {"block": (1, _GROUP), "symmetric": False, "scale_dtype": weight.dtype}
        weights[name] = conversions.quantize(weight, format, **recipe)
    is_native = format == "fp8_e4m3" and weight.dtype != torch.float32
    set_quantized(module, input_format=format if is_native else None, **weights)


def _report(model: nn.Module, outcomes: dict[tuple[str, str, str], list[str]]) -> None:
    lines = [
        f"{verb} {len(names)} {kind}" + (f", such as {names[0]!r}: {reason}" if reason else "")
        for (verb, kind, reason), names in outcomes.items()
    ]
    slower = {
        f"{x.dtype} on {x.device}"
        for module in model.modules()
        if isinstance(module, (Layer, Experts)) and not isinstance(module, Coded)
        for x in module.parameters(recurse=False)
        if x.dim() > 1 and not is_faster(x) and not module._gemmloom_options
    }
    if slower:
        lines.append(f"PyTorch's own kernels serve {' and '.join(sorted(slower))}")
    for line in lines or ["found no layer to swap"]:
        print(f"gemmloom: {line}", file=sys.stderr)


def _rehearse(call: Callable[[], object]) -> None:
    with torch.no_grad(), suppress(TypeError, ValueError):  # a config may suit only larger inputs
        call()


def _calls_gemmloom(module: Any) -> bool:
    return bool(
        isinstance(module, Coded)
        or module._gemmloom_options
        or is_faster(next(module.parameters()))
    )


def _compile(model: nn.Module, quiet: bool) -> None:
    """Runs one of each kind of weight, all at once. Each then loads its kernels for every M."""
    calls: dict[Any, Callable[[], object]] = {}
    served: set[nn.Module] = set()
    for module in model.modules():
        if stock_class(module) is type(module) or module in served:
            continue
        for call, members in cast(Swapped, module)._rehearsals():
            served.update(members)
            tensors = [x for each in members for x in (*each.parameters(), *each.buffers())]
            is_here = all(type(x) in PLAIN_TYPES and is_tuned(x.device) for x in tensors)
            if is_here and all(map(_calls_gemmloom, members)):
                outline = [(x.shape, x.dtype, x.device) for x in tensors]
                calls.setdefault((type(module), *outline), call)
    gpus = {key[1][2] for key in calls if key[1][2].type == "cuda"}
    for gpu in gpus:  # the threads have streams of their own
        torch.cuda.synchronize(gpu)
    if gpus:  # and for good, since a hook or an adapter may split what is now fused
        _native.load_whole_menus()
    with ThreadPoolExecutor(max(len(calls), 1)) as pool:
        jobs = [pool.submit(_rehearse, call) for call in calls.values()]
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            if not quiet and sys.stderr.isatty():
                bar, end = "#" * done + "." * (len(jobs) - done), "\n" * (done == len(jobs))
                print(f"\rgemmloom: compiling [{bar}]", end=end, file=sys.stderr)
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
